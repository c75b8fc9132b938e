"""Long tables in Dask: sampling series for `fit`, and forecasting partition by partition.

Dask is optional, and is imported only for Dask input.
"""

__lazy_modules__ = ["pandas"]

import sys
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._time.inference import infer_time_format
from .panel_parser import KeyColumns, ParsedTable, parse_table

MAX_SAMPLE_ROWS = 1_000_000  # rows of a Dask table that `fit` loads into memory


def is_dask_dataframe(data: Any) -> bool:
    """Return True if `data` is a Dask DataFrame, without importing Dask."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


@dataclass(frozen=True)
class PartitionedTable:
    """The non-empty partitions of a Dask table, and the series that each contains."""

    partitions: list[Any]  # delayed pandas tables
    row_counts: list[dict[Any, int]]  # for each partition, by series id
    end_times: Any  # pandas Index of the last time of each partition, or None
    key_columns: KeyColumns

    @classmethod
    def from_dask(
        cls, table: Any, key_columns: KeyColumns, input_name: str, *, allow_split: bool = False
    ) -> Self:
        """Scan `table`. Unless `allow_split`, each series must be within one partition."""
        import dask

        id_columns = key_columns.id_columns
        if not id_columns or not set(id_columns) <= {*table.columns, table.index.name}:
            raise ValueError(
                f"{input_name} is a Dask table, so id_column must name its column of series ids. "
                "For a single series, call its compute() first."
            )
        if table.index.name in id_columns:
            table = table.reset_index()
        partitions = table.to_delayed()
        scan = dask.delayed(_scan_partition)
        results = dask.compute(*(scan(part, key_columns, input_name) for part in partitions))
        row_counts = [counts for counts, _ in results if counts]
        if not row_counts:
            raise ValueError(f"{input_name} is empty: it has no series.")
        series_id, count = Counter(key for counts in row_counts for key in counts).most_common(1)[0]
        if count > 1 and not allow_split:
            raise ValueError(
                f"Series {series_id!r} of {input_name} spans {count} partitions, expected 1. "
                f"Partition the table by id with {input_name}.shuffle(on={list(id_columns)})."
            )
        partitions = [part for part, (counts, _) in zip(partitions, results, strict=True) if counts]
        ends = [end_time for _, end_time in results if end_time is not None]
        return cls(partitions, row_counts, ends[0].append(ends[1:]) if ends else None, key_columns)

    @property
    def ids(self) -> list[Any]:
        """The ids of all series."""
        return [key for counts in self.row_counts for key in counts]

    def sample_series(self) -> tuple[Any, bool]:
        """Return complete series as a pandas table, and whether any series were left out.

        Series are chosen by a hash of their ids, so the sample is independent of the partitioning.
        """
        lengths = {key: length for counts in self.row_counts for key, length in counts.items()}
        ids = list(lengths)
        order = pd.util.hash_array(np.array([repr(key) for key in ids], object)).argsort()
        total_lengths = np.array(list(lengths.values()))[order].cumsum()
        n_sampled = max(total_lengths.searchsorted(MAX_SAMPLE_ROWS, "right"), 1)
        sampled_ids = {ids[index] for index in order[:n_sampled]}
        return self._select_series(sampled_ids).compute(), len(sampled_ids) < len(ids)

    def _select_series(self, ids: Container[Any]) -> Any:
        """Return the rows of the series `ids` as one delayed table."""
        import dask
        from dask.dataframe.dispatch import concat  # unlike pandas', it merges categories

        filter_ids = dask.delayed(_filter_ids)
        tables = []
        for partition, counts in zip(self.partitions, self.row_counts, strict=True):
            if local_ids := [key for key in counts if key in ids]:
                node = dask.delayed(local_ids, traverse=False)
                tables.append(filter_ids(partition, self.key_columns.id_columns, node))
        return dask.delayed(concat)(tables)

    def map_forecast(
        self,
        forecast: Callable[..., Any],
        future: "ParsedTable | PartitionedTable | None",
        n_tables: int | None,
    ) -> Any:
        """Apply ``forecast(history=, future=, end_times=)`` lazily to each partition.

        Return a Dask table, or a tuple of them if `forecast` returns a tuple of `n_tables`.
        """
        import dask
        import dask.dataframe as dd

        # As a graph node of its own, the model is sent to each worker only once.
        shared = dask.delayed([forecast, self.end_times], traverse=False)
        id_sets = [set(counts) for counts in self.row_counts]
        future_ids = set(self.ids if future is None else future.ids)
        id_sets[0] |= future_ids.difference(*id_sets)  # series without observations
        tasks = []
        for partition, ids in zip(self.partitions, id_sets, strict=True):
            if future_ids.isdisjoint(ids):
                continue
            rows = None
            if isinstance(future, ParsedTable):
                mask = np.repeat([key in ids for key in future.ids], future.lengths)
                rows = dask.delayed([future.filter_rows(mask)], traverse=False)[0]
            elif future is not None:
                rows = future._select_series(ids)
            tasks.append(dask.delayed(_forecast_partition)(shared, partition, rows))

        # The first partition gives the dtypes, but not the categories of the others.
        first = tasks[0].compute()
        meta = dd.utils.clear_known_categories((first if n_tables is None else first[0]).iloc[:0])
        if n_tables is None:
            return dd.from_delayed(tasks, meta, verify_meta=False)
        return tuple(
            dd.from_delayed([task[index] for task in tasks], meta, verify_meta=False)
            for index in range(n_tables)
        )


def _scan_partition(
    partition: pd.DataFrame, key_columns: KeyColumns, input_name: str
) -> tuple[dict[Any, int], pd.Index | None]:
    """Return the row count of each series id, and the last time as an index of length 1."""
    if len(partition) == 0:
        return {}, None
    table = parse_table(partition, key_columns, input_name)
    if table.times is None and table.lengths.max() > 1:
        raise ValueError(
            f"{input_name} is a Dask table without dates, and Dask does not preserve the order of "
            "rows. Add a column of dates or step numbers, and set time_column to it."
        )
    end_time = None
    if table.times is not None and not table.times.hasnans:
        ordinals = infer_time_format(table.times, is_time=True).to_ordinals(table.times)
        end_time = None if ordinals is None else table.times[[ordinals.argmax()]]
    return dict(zip(table.ids, table.lengths.tolist(), strict=True)), end_time


def _filter_ids(partition: pd.DataFrame, id_columns: tuple, ids: list[Any]) -> pd.DataFrame:
    return partition[partition.set_index(list(id_columns)).index.isin(ids)]


def _forecast_partition(shared: list[Any], history: pd.DataFrame, future: Any) -> Any:
    forecast, end_times = shared
    return forecast(history=history, future=future, end_times=end_times)
