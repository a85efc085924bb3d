"""The references of a methods paragraph, by citation. Inputs declare further ones."""

from collections.abc import Mapping

REFERENCES = {
    "Akiba et al. 2019": "Optuna: A Next-generation Hyperparameter Optimization Framework. KDD",
    "Alkhalifa and Zubiaga 2020": "QMUL-SDS @ SardiStance: Leveraging Network Interactions to "
    "Boost Performance on Stance Detection using Knowledge Graphs. EVALITA",
    "Bergstra et al. 2011": "Algorithms for Hyper-Parameter Optimization. NeurIPS",
    "Bojanowski et al. 2017": "Enriching Word Vectors with Subword Information. TACL",
    "Caruana et al. 2004": "Ensemble Selection from Libraries of Models. ICML",
    "Daumé 2007": "Frustratingly Easy Domain Adaptation. ACL",
    "Devlin et al. 2019": "BERT: Pre-training of Deep Bidirectional Transformers for Language "
    "Understanding. NAACL",
    "Fernández de Landa and Agerri 2022": "Relational Embeddings for Language Independent Stance "
    "Detection. arXiv",
    "Grover and Leskovec 2016": "node2vec: Scalable Feature Learning for Networks. KDD",
    "He et al. 2023": "DeBERTaV3: Improving DeBERTa using ELECTRA-Style Pre-Training with "
    "Gradient-Disentangled Embedding Sharing. ICLR",
    "Laurer et al. 2023": "Building Efficient Universal Classifiers with Natural Language "
    "Inference. arXiv:2312.17543",
    "Laurer et al. 2024": "Less Annotating, More Classifying: Addressing the Data Scarcity Issue "
    "of Supervised Machine Learning with Deep Transfer Learning and BERT-NLI. Political Analysis",
    "Mikolov et al. 2013": "Distributed Representations of Words and Phrases and their "
    "Compositionality. NeurIPS",
    "Pedregosa et al. 2011": "Scikit-learn: Machine Learning in Python. JMLR",
    "Perozzi et al. 2014": "DeepWalk: Online Learning of Social Representations. KDD",
    "Qiu et al. 2018": "Network Embedding as Matrix Factorization: Unifying DeepWalk, LINE, PTE, "
    "and node2vec. WSDM",
    "Reimers and Gurevych 2019": "Sentence-BERT: Sentence Embeddings using Siamese "
    "BERT-Networks. EMNLP",
    "Ribeiro et al. 2017": "struc2vec: Learning Node Representations from Structural Identity. KDD",
}


def list_cited_references(text: str, input_references: Mapping[str, str]) -> list[str]:
    """Return those of `REFERENCES` and `input_references` that `text` cites, in sorted order."""
    references = sorted({**input_references, **REFERENCES}.items())
    return [f"{citation}. {title}." for citation, title in references if citation in text]
