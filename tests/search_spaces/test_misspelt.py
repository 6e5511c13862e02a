from typing import get_args

import yaml

from trocar_spaces.misspelt import KNOWN_KEYS
from trocar_trainables.pipeline import BUILT_IN, find_pipeline
from trocar_trainables.settings import Settings


def sections(model, name):
    yield name, [field.alias or key for key, field in model.model_fields.items()]
    for key, field in model.model_fields.items():
        for kind in get_args(field.annotation) or [field.annotation]:
            is_settings = isinstance(kind, type) and issubclass(kind, Settings)
            if is_settings and kind.model_config["extra"] == "forbid":
                yield from sections(kind, f"{name}.{key}")


def known_keys():
    pipelines = {name: find_pipeline(name) for name in BUILT_IN}
    return {
        name: dict([next(sections(each.Data, "data")), *sections(each.Params, "params")])
        for name, each in pipelines.items()
    }


def test_the_listed_keys_are_those_of_the_pipelines():
    wanted = yaml.safe_dump(known_keys(), default_flow_style=None, sort_keys=False, width=90)
    assert KNOWN_KEYS.read_text() == wanted
