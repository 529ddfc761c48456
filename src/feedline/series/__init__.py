"""Time series, ready for a forecasting model: windows, splits by time, and series from a long table."""

from feedline.series.long import from_long
from feedline.series.scaling import unscale
from feedline.series.splitting import Splits, splits
from feedline.series.windowing import Windows, windows

__all__ = ["Splits", "Windows", "from_long", "splits", "unscale", "windows"]
