import numpy as np
from scipy import stats

from refold.engine import streams
from refold.engine.streams import Stream


def draw(stream, replicates, size, width):
    return stream.integers(replicates, np.zeros(width, np.uint32), np.full(width, size, np.uint32))


def test_words_are_the_published_splitmix64_sequence():
    words = [streams._word(np.uint64(1234567), index) for index in range(3)]
    assert words == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_uniform_and_unrelated():
    drawn = draw(Stream(0, "test"), range(300), 7, 2500).astype(int)
    nearby = draw(Stream(1, "test"), range(300), 7, 2500)
    for first, second in [
        (drawn[:, ::2], drawn[:, 1::2]),
        (drawn[::2], drawn[1::2]),
        (drawn, nearby),
    ]:
        assert stats.chisquare(np.bincount((7 * first + second).ravel())).pvalue > 0.001


def test_rejection_evens_out_a_range_that_does_not_divide_the_words():
    # Without rejection, every third value of this range would be twice as likely.
    drawn = draw(Stream(0, "test"), range(20), 3 * 2**30, 3000)
    assert stats.chisquare(np.bincount(drawn.ravel() % 3)).pvalue > 0.001


def test_draws_along_the_replicates_are_the_same_draws():
    stream, lows = Stream(0, "test"), np.arange(7, dtype=np.uint32)
    sizes = np.array([1, 2, 20, 3 * 2**30, 2**31 + 1, 9, 3 * 2**30], np.uint32)  # some are rejected
    across = np.empty((7, 300), np.uint32)
    streams.fill_across(stream.key, 11, lows, sizes, across)
    np.testing.assert_array_equal(across.T, stream.integers(range(11, 311), lows, sizes))


def test_uniform_and_poisson_draws_follow_their_laws():
    stream = Stream(0, "test")
    assert stats.kstest(stream.uniforms(range(50), 1000).ravel(), "uniform").pvalue > 0.001
    counts = stream.poisson(range(999), np.arange(500, dtype=np.uint64)).ravel().astype(int)
    expected = np.append(stats.poisson.pmf(range(7), 1), stats.poisson.sf(6, 1)) * len(counts)
    assert stats.chisquare(np.bincount(np.minimum(counts, 7)), expected).pvalue > 0.001


def test_a_replicate_depends_only_on_its_number():
    stream, keys = Stream(5, "test"), np.arange(9, dtype=np.uint64)
    for make in [
        lambda chunk: draw(stream, chunk, 10, 33),
        lambda chunk: stream.uniforms(chunk, 3),
        lambda chunk: stream.poisson(chunk, keys).T,
        lambda chunk: stream.by_generator(
            chunk, lambda generator, rows: generator.gamma(2, size=(rows, 2))
        ),
    ]:
        np.testing.assert_array_equal(make(range(1200))[501:1031], make(range(501, 1031)))
