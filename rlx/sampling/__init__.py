"""Drawing completions from a decoder: in groups, from prefixes, as trees or as beams."""

from rlx.sampling.beams import constrained_beams
from rlx.sampling.prefixes import Draft, Writer
from rlx.sampling.sampler import Sampler as Sampler
from rlx.sampling.sampler import SamplingSettings as SamplingSettings

__all__ = ["Draft", "Writer", "constrained_beams"]
