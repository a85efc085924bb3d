import re

import pytest

from builders import make_study_record
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.inputs.registry import list_inputs
from stance_sweep.features.sources import SOURCES
from stance_sweep.graph.methods import GRAPH_METHODS
from stance_sweep.models.families import FAMILIES
from stance_sweep.reporting.model_descriptions import (
    FAMILY_TEMPLATES,
    describe_family,
    describe_inputs,
    get_input_references,
)
from stance_sweep.reporting.references import list_cited_references


def list_references(text, record):
    return list_cited_references(text, get_input_references(record))


def count_citations(text):
    return len(re.findall(r" 20\d\d\b", text))


def test_family_templates_cover_every_family():
    assert FAMILIES.keys() <= FAMILY_TEMPLATES.keys()


def test_every_input_has_description_with_listed_references():
    for input_ in list_inputs():
        assert input_.description or not input_.modality, input_.name
        references = list_references(input_.description, make_study_record())
        assert len(references) == count_citations(input_.description), input_.name


@pytest.mark.parametrize(("name", "values"), [("sentence", SOURCES), ("graph", GRAPH_METHODS)])
def test_describe_inputs_cites_listed_reference_for_every_built_in_value(name, values):
    record = make_study_record()
    for value in values:
        [description] = describe_inputs(TrialConfig({name: value}), record)
        assert len(list_references(description, record)) == count_citations(description) > 0, value


def test_describe_family_cites_pretrained_model_by_id_not_by_alias():
    embeddings = {"bert": {"model": "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"}}
    record = make_study_record(embeddings=embeddings)
    config = TrialConfig({"head": "finetune", "backbone": "bert", "tuned_layers": 2})
    references = list_references(describe_family(config, record), record)
    assert [reference.split(" et al.")[0] for reference in references] == ["He", "Laurer"]


def test_describe_inputs_names_local_model_by_its_directory():
    record = make_study_record(embeddings={"local": {"model": "/models/mine"}})
    [description] = describe_inputs(TrialConfig({"pair": "local"}), record)
    assert description.endswith("entailment encoder mine")


def test_describe_inputs_takes_plugin_input_from_study_record():
    declaration = {"description": "{bins} bins (Doe 2020)", "references": {"Doe 2020": "Bins"}}
    record = make_study_record(plugin_inputs={"binned": declaration})
    config = TrialConfig({"binned": 1.0, "bins": 4, "use_upper_case": True})
    descriptions = describe_inputs(config, record)
    assert descriptions == ["4 bins (Doe 2020)", "the post's upper case"]
    assert list_references(descriptions[0], record) == ["Doe 2020. Bins."]
    assert describe_inputs(TrialConfig({"binned": 0.0}), record) == []
