"""Whatever is drawn ahead, an episode's numbers are those of its own generator, asked one step at a time."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from feint.base.seeds import Noise, Stream

SHAPES = st.sampled_from([(), (1,), (3,), (2, 5), (700,), (3000,)])
DRAWS = st.tuples(st.sampled_from(["uniform", "normal"]), SHAPES, st.sampled_from([1, 2, 30]))
MOVES = st.lists(DRAWS | st.tuples(st.sampled_from(["keep", "keep", "only", "join"]), st.none(), st.none()), max_size=8)


def plainly(generators, kind, shape):
    method = "random" if kind == "uniform" else "standard_normal"
    return np.array([getattr(generator, method)(shape, np.float32) for generator in generators])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(MOVES)
def test_each_row_draws_what_its_own_generator_would(moves):
    seeds = [0, 7, 2**62 + 5, 1_000_000_003, 4, 5, 6, 8, 9]
    noise = Noise(seeds, Stream.ATTACK)
    generators = [np.random.default_rng([Stream.ATTACK, seed]) for seed in seeds]
    for index, (kind, shape, times) in enumerate(moves):
        if kind == "keep":
            noise.keep(range(len(generators) - 1, 0, -1))
            generators = generators[:0:-1]
        elif kind == "join":
            noise.join([100 + index])
            generators.append(np.random.default_rng([Stream.ATTACK, 100 + index]))
        elif kind == "only":
            assert np.array_equal(noise.only([0, 0]).normal(2), plainly(generators[:1] * 2, "normal", (2,)))
        else:
            for _ in range(times):
                drawn = getattr(noise, kind)(*shape)
                assert np.array_equal(drawn, plainly(generators, kind, shape))
                drawn.zero_()
