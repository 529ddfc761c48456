"""Images for `.map`: decoding and resizing, normalising, and augmentation that follows `batch.seeds`."""

from feedline.image.augment import random_crop, random_flip
from feedline.image.decoding import check, decode
from feedline.image.normalizing import normalize

__all__ = ["check", "decode", "normalize", "random_crop", "random_flip"]
