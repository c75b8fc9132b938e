"""Run all benchmarks in sequence, each in its own process.

    python benchmarks/run.py [DATA] [--release DIRECTORY] [--quick]

DATA contains ucr/, series/, systems/, anomalies/, competitions/, mitdb_all/ and mitbih_beats.npz.
Without it, the accuracy benchmarks on real data are skipped. DIRECTORY is a checkout of another
release, such as 0.1.0, to compare with. `--quick` uses the minimum number of seeds.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

AVX2_ENVIRONMENT = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
# These variables would prevent other libraries from using their fastest BLAS kernels.
EXCLUDED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def iter_commands(data, release, quick):
    """Yield each script name with its arguments, and its extra environment variables."""
    for environment, release_tasks in [({}, []), (AVX2_ENVIRONMENT, ["ring"])]:
        yield ["batches"], environment
        if release:
            yield ["release", release, *release_tasks], environment
    seed_args = ["--seeds", 1] if quick else []
    trial_args = ["--trials", 1] if quick else []
    commands = [[name] for name in ("streams", "control", "shapes", "calls", "radius", "startup")]
    commands += [[name] for name in ("forecast_tables", "sharing", "options", "production")]
    commands += [["designs"], ["shop", *seed_args], ["shop", "--peer", *seed_args]]
    commands += [["anomalies", "--speed", "--peer"]]
    if data is None:
        commands += [["stream_accuracy", *seed_args], ["chaos", *seed_args]]
        commands += [["new_subjects", *trial_args]]
    else:
        competitions = data / "competitions"
        beats = data / "mitbih_beats.npz"
        commands += [
            ["accuracy", data / "ucr", *(["--seeds", 2] if quick else [])],
            ["readout", beats],
            ["competitions", competitions],
            ["competitions", competitions, "--peer", "--every", 15, "m3_monthly", "m3_quarterly"],
            ["competitions", competitions, "--alone", "m3_monthly", "m3_quarterly", "m3_yearly"],
            ["stream_accuracy", "--data", data / "series", *seed_args],
            ["anomalies", data / "anomalies"],
            ["anomalies", data / "anomalies", "--reservoir-size", 0],
            ["plants", data / "systems", *seed_args],
            ["new_patients", data / "mitdb_all"],
            ["new_subjects", "--data", data / "mitdb_all", *trial_args],
            ["chaos", "--data", data, *seed_args],
            ["heartbeats", beats],
            ["forecast_ablation", competitions],
            ["reservoir_ablation", data / "series"],
            ["accuracy", data / "ucr", "--ablation", *seed_args],
            ["accuracy", data / "ucr", "--links", *seed_args],
        ]
    yield from ((command, {}) for command in commands)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--quick", action="store_true")
    inherited = {key: value for key, value in os.environ.items() if key not in EXCLUDED_VARIABLES}
    failed_scripts = []
    for (script, *arguments), environment in iter_commands(**vars(parser.parse_args())):
        print("\n====", script, *arguments, *environment.values(), flush=True)
        command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *map(str, arguments)]
        if subprocess.run(command, env=inherited | environment, check=False).returncode:
            failed_scripts.append(script)
    sys.exit(f"Failed benchmarks: {', '.join(failed_scripts)}" if failed_scripts else 0)


if __name__ == "__main__":
    main()
