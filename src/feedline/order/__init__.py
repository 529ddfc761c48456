"""Orders: which rows each rank gets at each step. Pass one as `fl.Loader(..., order=)`."""

from feedline.order.base import Order
from feedline.order.by_length import ByLength
from feedline.order.learned import CDGraB, GraB, PairBalance
from feedline.order.partitioned import Partitioned, shares
from feedline.order.shuffled import Sequential, Shuffled
from feedline.order.weighted import Balanced, Weighted

__all__ = [
    "Balanced",
    "ByLength",
    "CDGraB",
    "GraB",
    "Order",
    "PairBalance",
    "Partitioned",
    "Sequential",
    "Shuffled",
    "Weighted",
    "shares",
]
