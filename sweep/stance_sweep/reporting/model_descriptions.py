"""Descriptions of a configuration's model family and inputs, for the methods paragraph.

Descriptions are templates in which `{name}` stands for the value of the hyperparameter `name`.
Each input declares its own template. Neither PyTorch nor plugin code is imported here.
"""

import re
from pathlib import PurePath

from stance_sweep.core.records import TrialConfig
from stance_sweep.features.inputs.registry import list_inputs
from stance_sweep.features.sources import SOURCES, ModelSource
from stance_sweep.storage.study_record import StudyRecord

# `{s}` is the plural suffix.
FAMILY_TEMPLATES = {
    "linear": "logistic regression{s} (Pedregosa et al. 2011)",
    "kernel": "kernel ridge regression{s}",
    "mlp": "neural network{s} after Alkhalifa and Zubiaga 2020",
    "finetune": "{backbone} encoder{s} fine-tuned in at most the top {tuned_layers} layers",
}
_VALUE_DESCRIPTIONS = {
    "cnn1d": "a 1D CNN",
    "cnn2d": "a 2D CNN",
    "bilstm": "a BiLSTM",
    "attlstm": "a BiLSTM with attention",
    "deepwalk": "DeepWalk (Perozzi et al. 2014)",
    "node2vec": "node2vec (Grover and Leskovec 2016)",
    "struc2vec": "struc2vec (Ribeiro et al. 2017)",
    "netmf": "NetMF (Qiu et al. 2018)",
    "relational": "relational embeddings (Fernández de Landa and Agerri 2022)",
}
_WORD_VECTOR_METHODS = {
    "word2vec": "word2vec (Mikolov et al. 2013)",
    "fasttext": "fastText (Bojanowski et al. 2017)",
}
# Keyed by a pattern that matches a Hugging Face model id.
_PRETRAINED_CITATIONS = {
    r"^google-bert/|^bert-": "Devlin et al. 2019",
    r"^sentence-transformers/": "Reimers and Gurevych 2019",
    r"deberta-v3": "He et al. 2023",
    r"^MoritzLaurer/.*zeroshot": "Laurer et al. 2023",
    r"^MoritzLaurer/(?!.*zeroshot)": "Laurer et al. 2024",
}


def describe_family(config: TrialConfig, record: StudyRecord, plural: bool = False) -> str:
    """Return a noun phrase for the model family of `config`."""
    template = FAMILY_TEMPLATES[config["head"]].replace("{s}", "s" if plural else "")
    return _fill_template(template, config, record)


def describe_inputs(config: TrialConfig, record: StudyRecord) -> list[str]:
    """Return a noun phrase for each input that `config` enables."""
    built_in_inputs = list_inputs()
    templates = [
        template
        for input_ in built_in_inputs
        for template in input_.get_description_templates(config.params)
    ]
    templates += [
        declaration["description"]
        for name, declaration in record.plugin_inputs.items()
        if config.is_enabled(name)
    ]
    declared_names = {input_.name for input_ in built_in_inputs} | record.plugin_inputs.keys()
    plugin_blocks = [block for block in config.blocks if f"use_{block}" not in declared_names]
    templates += [f"the post's {block.replace('_', ' ')}" for block in plugin_blocks]
    return [_fill_template(template, config, record) for template in templates if template]


def get_input_references(record: StudyRecord) -> dict[str, str]:
    """Return the titles that built-in and plugin inputs may cite, by citation."""
    references: dict[str, str] = {}
    for input_ in list_inputs():
        references |= input_.references
    for declaration in record.plugin_inputs.values():
        references |= declaration["references"]
    return references


def _fill_template(template: str, config: TrialConfig, record: StudyRecord) -> str:
    def describe_placeholder(match: re.Match[str]) -> str:
        value = config.get(match[1])
        return match[0] if value is None else _describe_value(str(value), record)

    return re.sub(r"{(\w+)}", describe_placeholder, template)


def _describe_value(value: str, record: StudyRecord) -> str:
    """Describe a hyperparameter `value`, such as an embedding's name, with its citations."""
    declaration = record.embeddings.get(value)
    if declaration is None and (source := SOURCES.get(value)):
        if isinstance(source, ModelSource):
            declaration = {"model": source.model}
        else:
            declaration = {"method": value.rstrip("0123456789")}
    if declaration is None:
        return _VALUE_DESCRIPTIONS.get(value, value)
    if "method" in declaration:
        return _WORD_VECTOR_METHODS[declaration["method"]]
    location = declaration.get("model") or declaration["path"]
    citations = [
        citation
        for pattern, citation in _PRETRAINED_CITATIONS.items()
        if re.search(pattern, location, re.IGNORECASE)
    ]
    name = PurePath(location).name
    return f"{name} ({'; '.join(citations)})" if citations else name
