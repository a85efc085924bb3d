from stance_sweep.reporting.tables import ResultTable

TABLE = ResultTable("50% <b>", ["a"], [[r"x_y & \z | *"]])


def test_to_markdown_escapes_markup():
    assert r"| x_y & \\z \| \* |" in TABLE.to_markdown()


def test_to_latex_escapes_markup():
    assert r"x\_y \& \textbackslash{}z" in TABLE.to_latex()
    assert r"50\% \textless{}b" in TABLE.to_latex()
