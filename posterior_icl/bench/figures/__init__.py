"""The figures of `bench`, each as PNG and PDF."""

from .adaptation import draw_adaptation
from .curves import draw_curves
from .paper import draw_paper_figures

__all__ = ["draw_adaptation", "draw_curves", "draw_paper_figures"]
