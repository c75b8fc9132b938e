"""The name table covers every record of format 2, and models with any of them still load."""

import inspect
import json
import lzma
import pickle

import pytest
from support.model_variants import STORED_DIRECTORY, fit_variants, iter_predictions
from support.stored_models import assert_outputs_equal, make_fitted_models

from sklearn_esn import StreamRegressor, StreamTransformer
from sklearn_esn._migrations.renames import load_renames, migrate_format2
from sklearn_esn._persistence import FORMAT_VERSION, SerializableMixin
from sklearn_esn._persistence.serialization import RECORD_TYPES, get_field_names

VARIANTS = {
    (path.name, name): case
    for path in sorted(STORED_DIRECTORY.glob("variants_format*.pickle.xz"))
    for name, case in pickle.loads(lzma.decompress(path.read_bytes())).items()
}


def iter_record_names(value):
    if isinstance(value, SerializableMixin):
        value = value.__getstate__()
    if isinstance(value, dict):
        if "_record" in value:
            yield value["_record"]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_record_names(item)


def test_renames_map_format2_records_onto_current_records():
    format2_records = json.loads((STORED_DIRECTORY / "records_format2.json").read_text())
    del format2_records["Recurrence"]  # registered in format 2, but never stored
    records = [{"_record": name} | dict.fromkeys(keys) for name, keys in format2_records.items()]
    migrated = migrate_format2(object, {"records": records})["records"]
    actual = {record.pop("_record"): set(record) for record in migrated}
    for name, fields in actual.items():  # a field that format 3 added must have a default
        assert fields <= set(get_field_names(RECORD_TYPES[name]))
        inspect.signature(RECORD_TYPES[name]).bind(**dict.fromkeys(fields))


def test_renames_do_not_match_current_attribute_names():
    # The format 1 migration writes current names, which the format 2 table must leave unchanged.
    for renames in load_renames(2)["attributes"].values():
        assert renames.keys().isdisjoint(renames.values())


def test_stored_models_contain_every_record_type():
    variants = fit_variants()
    assert set(iter_record_names([make_fitted_models(), variants])) == set(RECORD_TYPES)
    current_file = f"variants_format{FORMAT_VERSION}.pickle.xz"
    assert {name for file_name, name in VARIANTS if file_name == current_file} == set(variants)


@pytest.mark.parametrize(("file_name", "name"), VARIANTS)
def test_load_stored_variant_preserves_predictions(file_name, name):
    content, expected = VARIANTS[file_name, name]
    model = pickle.loads(pickle.dumps(pickle.loads(content)))
    # The direct model learns in float32, whose rounding depends on the processor.
    assert_outputs_equal(iter_predictions(name, model), expected, 1e-4)


def test_migrate_format2_renames_subclass_attributes_but_not_user_dicts():
    class CustomRegressor(StreamRegressor):
        pass

    user_state = {"notes": {"_early": 1, "rest": 2}, "transformer": StreamTransformer()}
    migrated = migrate_format2(CustomRegressor, user_state | {"_early": None})
    assert migrated == user_state | {"_partial_fit_buffer": None}
