from stance_sweep.features.term_hashes import hash_terms


def test_hash_terms_keeps_the_values_of_saved_models():
    assert hash_terms(["perché"]).tolist() == [12178545126702069731]


def test_hash_terms_accepts_lone_surrogates_and_no_terms():
    assert len(set(hash_terms(["\ud83d", "\ud83e", "?"]))) == 3
    assert hash_terms([]).shape == (0,)
