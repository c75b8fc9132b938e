"""Demand forecasting accuracy on synthetic sales whose true Poisson rates are known.

    python benchmarks/shop.py [--peer] [--seeds 3] [--drift 0.01]

`--peer` runs mlforecast with LightGBM instead, on the same tables.
"""

import argparse
import time

import numpy as np
import pandas as pd

HORIZON = 28
EXOG_COLUMNS = ["offer", "price"]


def make_sales_tables(n_products, n_days, seed, drift=0.0):
    """Return a training table and a test table, which also has the true rates.

    The log rate has weekday, promotion and price effects, and a random walk with step `drift`.
    """
    rng = np.random.default_rng(seed)
    shape = n_products, n_days
    weekday_effects = np.log([0.8, 0.8, 0.9, 1, 1.2, 1.5, 0.9])
    weekday_effects = weekday_effects + rng.normal(0, 0.08, (n_products, 7))
    offer = rng.random(shape) < 0.1
    fortnightly_prices = rng.choice([0.8, 0.9, 1, 1, 1.1], (n_products, n_days // 14 + 1))
    relative_price = fortnightly_prices.repeat(14, axis=1)[:, :n_days]
    offer_effect = rng.normal(0.5, 0.1, (n_products, 1))
    elasticity = rng.normal(1.5, 0.3, (n_products, 1))
    initial_level = rng.normal(2, 1, (n_products, 1))
    level = initial_level + drift * rng.standard_normal(shape).cumsum(axis=1)
    seasonality = weekday_effects[:, np.arange(n_days) % 7]
    rate = np.exp(level + seasonality + offer_effect * offer - elasticity * np.log(relative_price))
    columns = {
        "product": np.arange(n_products).repeat(n_days),
        "day": np.tile(pd.date_range("2022-01-03", periods=n_days), n_products),
        "sales": 1.0 * rng.poisson(rate),
        "offer": 1.0 * offer,
        "price": relative_price * rng.uniform(1, 50, (n_products, 1)),
        "rate": rate,
    }
    first_days = rng.integers(n_days - HORIZON - 60, size=(n_products, 1))
    table = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    table = table[(np.arange(n_days) >= first_days).ravel()]
    is_train = table["day"] <= table["day"].max() - pd.Timedelta(days=HORIZON)
    return table[is_train].drop(columns="rate"), table[~is_train]


def forecast_with_esn(train, future):
    from sklearn_esn import StreamForecaster

    columns = {"id_column": "product", "time_column": "day", "exog_columns": EXOG_COLUMNS}
    model = StreamForecaster(horizon=HORIZON, point="mean", random_state=0, **columns).fit(train)
    return model.forecast(HORIZON, future=future)["sales"].to_numpy()


def forecast_with_lightgbm(train, future):
    """Use a Poisson loss on lags and rolling means, with prices relative to the product's mean."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import ExpandingMean, RollingMean, SeasonalRollingMean

    mean_prices = train.groupby("product")["price"].mean()
    train = train.assign(price=train["price"] / train["product"].map(mean_prices))
    future = future.assign(price=future["price"] / future["product"].map(mean_prices))
    rolling_means = [ExpandingMean(), RollingMean(28, 7), RollingMean(91, 7)]
    model = MLForecast(
        LGBMRegressor(objective="poisson", n_estimators=200, n_jobs=1, verbose=-1),
        freq="D",
        lags=[1, 7, 14],
        lag_transforms={1: rolling_means, 7: [SeasonalRollingMean(7, 12, 1)]},
        date_features=["dayofweek"],
    )
    model.fit(train, id_col="product", time_col="day", target_col="sales", static_features=[])
    return model.predict(HORIZON, X_df=future)["LGBMRegressor"].to_numpy()


def evaluate_forecaster(forecast, n_seeds, drift):
    future_columns = ["product", "day", *EXOG_COLUMNS]
    train, test = make_sales_tables(5, 730, seed=1, drift=drift)
    forecast(train, test[future_columns])  # warm-up
    for seed in range(n_seeds):
        train, test = make_sales_tables(200, 730, seed, drift)
        start = time.process_time()
        y_pred = forecast(train, test[future_columns])
        seconds = time.process_time() - start
        rate = test["rate"]
        is_offer = test["offer"] == 1
        print(
            f"error {np.abs(y_pred - rate).sum() / rate.sum():.1%} of the true rates, "
            f"bias on offer days {y_pred[is_offer].sum() / rate[is_offer].sum() - 1:+.1%}, "
            f"{seconds:.2f} CPU s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--drift", type=float, default=0.0, help="daily std of the log level")
    args = parser.parse_args()
    forecast = forecast_with_lightgbm if args.peer else forecast_with_esn
    evaluate_forecaster(forecast, args.seeds, args.drift)


if __name__ == "__main__":
    main()
