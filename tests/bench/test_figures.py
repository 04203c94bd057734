"""What the figures of `bench` show."""

from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from support import DEFAULT

from posterior_icl import Besov, Mixture
from posterior_icl.bench.figures import draw_adaptation, draw_curves
from posterior_icl.bench.plan import Settings
from posterior_icl.bench.runner import run

SETTINGS = Settings(DEFAULT, betas=(10, 3), shifts=((0, 1),), lengths=(4, 16, 32), tasks=8, queries=4)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run(SETTINGS, tmp_path_factory.mktemp("run"))


@pytest.fixture
def panels(monkeypatch):
    """Collect the visible panels of each figure that is saved, in order."""
    figures = {}

    def keep(figure, path):
        path.touch()
        figures[figure] = [panel for panel in figure.axes if panel.get_visible()]

    monkeypatch.setattr(Figure, "savefig", keep)
    return figures.values()


def lines(panel):
    return {line.get_label(): line for line in panel.lines}


def test_the_risks_are_ordered_by_beta_with_both_slopes_and_untrained_lengths_marked(
    results, panels, tmp_path
):
    draw_curves(results.risks, results.rates, tmp_path)
    risk, _ = panels
    betas = [rf"$\beta$ = {beta}" for beta in (2, 3, 4, 10)]
    shifted = [f"{beta}, shift to (0, 1)" for beta in betas]
    assert [panel.get_title() for panel in risk] == [*betas, r"whole prior $\pi$", *shifted]
    slopes = results.rates.query("test == 'beta=3'").set_index("predictor")["slope"]
    printed = "\n".join(text.get_text() for text in risk[1].texts).replace("\N{MINUS SIGN}", "-")
    assert f"transformer {slopes['transformer']:.3f}" in printed
    assert rf"$g_\pi$ {slopes['oracle']:.3f}" in printed
    assert lines(risk[1])["$n$ outside its training"].get_xdata().tolist() == [4]


def test_adaptation_has_a_panel_for_each_beta_and_a_line_for_each_shift(results, panels, tmp_path):
    draw_adaptation(results.adaptation, tmp_path)
    (adaptation,) = panels
    assert [panel.get_title() for panel in adaptation] == [rf"$\beta$ = {beta}" for beta in (2, 3, 4, 10)]
    risks = results.risks.query("beta == '4'").set_index(["shift", "predictor"])["risk"].sort_index()
    for shift, label in (("none", "no shift"), ("coarse_range=(0, 1)", "shift to (0, 1)")):
        expected = risks[shift, "transformer"].to_numpy() / risks[shift, "oracle-mu"].to_numpy()
        assert lines(adaptation[2])[f"transformer, {label}"].get_ydata() == pytest.approx(expected)


@pytest.mark.parametrize("prior", [Besov(2), Mixture([Besov(2)])], ids=["plain", "mixture"])
def test_a_single_component_has_a_single_panel(prior, panels, tmp_path):
    results = run(replace(SETTINGS, prior=prior, betas=(), shifts=(), transformer=False), tmp_path)
    draw_curves(results.risks, results.rates, tmp_path)
    (risk,) = panels
    assert [panel.get_title() for panel in risk] == [r"$\beta$ = 2"]
