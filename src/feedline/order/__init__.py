"""Orders: which rows each rank gets at each step. Pass one as `fl.Loader(..., order=)`."""

from feedline.order.base import Order
from feedline.order.by_length import ByLength
from feedline.order.learned import CDGraB, GraB, PairBalance
from feedline.order.partitioned import Partitioned, shares
from feedline.order.shuffled import Sequential, Shuffled
from feedline.order.steps import RowSequence
from feedline.order.weighted import Balanced, Weighted

__all__ = [
    "Balanced",
    "ByLength",
    "CDGraB",
    "GraB",
    "Order",
    "PairBalance",
    "Partitioned",
    "RowSequence",
    "Sequential",
    "Shuffled",
    "Weighted",
    "shares",
]
