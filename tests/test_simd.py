"""XLA and NumPy test the kernels that we compile ourselves."""

import functools
import itertools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

import jaxhmm as jh
from jaxhmm._jax.indexing import at, put, rows_by_lane, rows_from
from jaxhmm._jax.screening import all_pass
from jaxhmm._jax.simd.calling import in_vectors, loop_in_vectors
from jaxhmm._jax.simd.transposing import transposed
from jaxhmm._jax.sorting import ascending

LANES = 32


@pytest.fixture
def declined(caplog):
    """Why XLA had to compile a kernel, for each that it did."""
    caplog.set_level(logging.DEBUG, "jaxhmm")
    return lambda: [x.getMessage() for x in caplog.records if "XLA compiles" in x.getMessage()]


def ours(function, *arrays, lanes=LANES):
    return jax.jit(lambda *x: in_vectors(lambda: function(*x), lanes))(*arrays)


def assert_as_in_xla(function, *arrays, lanes=LANES):
    found, expected = ours(function, *arrays, lanes=lanes), jax.jit(function)(*arrays)
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), found, expected)


def all_pairs(values, dtype):
    pairs = np.array(list(itertools.product(values, repeat=2)), dtype).T
    return [np.resize(x, (-(-len(x) // LANES), LANES)) for x in pairs]


def numbers(*shape, seed=0):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)


EXACT = [lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min]
EXACT += [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
OF_BITS = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.rem]
OF_BITS += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_on_floats_is_xlas_at_every_special_value(dtype, declined):
    largest = np.finfo(dtype).max
    values = [0, 1, -1, 0.5, 2.5, -3.5, 1e-30, largest, -largest, np.inf, -np.inf, np.nan]
    unary = [lax.neg, lax.abs, lax.floor, lax.sqrt, lax.is_finite, lax.sign, lax.round, jnp.rint]

    def everything(x, y):
        converted = [x.astype(other) for other in (bool, np.float32, np.float64)]
        pairs = [f(x, y) for f in EXACT]
        return pairs, [f(x) for f in unary], converted, lax.clamp(y, x, y + 1), x**2, x**0

    with jax.enable_x64(True):
        assert_as_in_xla(everything, *all_pairs(values, dtype))
    assert not declined()


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint32, np.int64])
def test_arithmetic_on_integers_is_xlas_even_where_llvm_leaves_it_undefined(dtype, declined):
    info = np.iinfo(dtype)
    values = [0, 1, 7, 31, 32, 64, 200, info.max, info.min, *([-1, -7] if info.min else [])]

    def everything(x, y):
        converted = [x.astype(other) for other in (bool, np.uint8, np.int32, np.int64, np.float32)]
        return [f(x, y) for f in EXACT + OF_BITS], converted, ~x, lax.population_count(x), x % 4

    with jax.enable_x64(True):
        assert_as_in_xla(everything, *all_pairs(values, dtype))
    assert not declined()


def elementwise(function, x):
    rows = x.reshape(-1, LANES)

    def loop(x):
        return lax.fori_loop(
            0, len(x), lambda i, y: put(y, i, function(at(x, i))), jnp.zeros_like(x)
        )

    return np.asarray(ours(loop, rows)).ravel()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "logistic"])
def test_elementary_functions_are_within_a_few_roundings(name, dtype, declined):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    top = np.log(info.max)
    sizes = np.exp(rng.uniform(np.log(info.tiny) + 1, top - 1, 4096))
    edges = [0, 1, -1, np.inf, -np.inf, np.nan, info.max, -info.max, top - 0.4, top + 0.01]
    parts = [sizes, -sizes, rng.uniform(-top, top - 0.4, 4096), rng.uniform(-2, 3, 4096)]
    x = np.concatenate([*parts, np.resize(edges, LANES)]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name, special.expit)(x.astype(np.longdouble)).astype(dtype)
    with jax.enable_x64(True):
        found = elementwise(getattr(lax, name), x)
    np.testing.assert_allclose(found, exact, rtol=4 * info.eps, atol=2 * info.tiny)
    assert not declined()


def test_the_inverse_of_erf_holds_far_into_the_tails(declined):
    near_one = 1 - np.geomspace(2.0**-24, 1, 1024)
    x = np.concatenate([near_one, -near_one, np.resize([1, -1, 0, 2], LANES)]).astype(np.float32)
    np.testing.assert_allclose(elementwise(lax.erf_inv, x), special.erfinv(x.astype(float)), 1e-6)
    assert not declined()


@pytest.mark.parametrize("lanes", [1, 3, 4, 48])
def test_small_arrays_are_rearranged_and_reduced(lanes, declined):
    def function(x, shared):
        stacked = jnp.stack([x, x[::-1] * shared[:, None]]).swapaxes(0, 2)
        parts = jnp.split(jnp.pad(stacked.reshape(-1, lanes), [(1, 2), (0, 0)]), [5])
        counted = jnp.concatenate(parts[::-1]) + jnp.arange(23)[:, None]
        return counted, x.sum((0, 1)), x.max(1), (x > 0).all(0), list(x), shared.min()

    assert_as_in_xla(function, numbers(2, 5, lanes), numbers(5, seed=1), lanes=lanes)
    assert not declined()


def test_loops_may_swap_what_they_carry_and_fill_large_arrays(declined):
    def function(x, steps):
        def forward(step, carry):
            kept, older, newer = carry
            return put(kept, step, older), newer, older + at(x, step)

        kept, *_ = lax.fori_loop(0, steps, forward, (jnp.ones_like(x), at(x, 0), at(x, 1)))
        total = lax.fori_loop(
            0, 300, lambda i, y: y + rows_from(kept, 2 * i, 2), 0 * rows_from(x, 0, 2)
        )
        return kept, kept, total, x

    assert_as_in_xla(function, numbers(600, 2, LANES), 550)
    assert not declined()


@pytest.mark.parametrize("index", [-5, 7, 2**31 - 1])
def test_an_index_outside_an_array_is_clamped_as_in_jax(index, declined):
    def function(x, shared, index, rows):
        return (
            at(x, index),
            put(x, index, at(x, 1)),
            rows_by_lane(x, rows),
            rows_by_lane(shared, rows),
        )

    rows = np.resize(np.int32([0, 3, 6, 7, 2**31 - 1]), LANES)
    assert_as_in_xla(function, numbers(7, 2, LANES), numbers(7, 2, 1), index, rows)
    assert not declined()


def test_a_vector_goes_on_until_its_last_lane_is_finished(declined):
    def halved(x):
        return lax.while_loop(lambda x: (x > 1).any(), lambda x: jnp.where(x > 1, x / 2, x), x)

    assert_as_in_xla(halved, np.float32(1.7) ** np.arange(LANES, dtype=np.float32))
    assert not declined()


def read_after_it_is_written(x):
    kept = put(x, 1, at(x, 0))
    return put(kept, 2, at(x, 0)), at(kept, 2)


def written_anew_at_each_turn(x):
    kept = put(x, 1, at(x, 0))
    return lax.fori_loop(0, 4, lambda i, y: y + at(put(kept, i, y), 0), at(x, 3))


def carried_and_also_read(x):
    kept = put(x, 1, at(x, 0))
    return lax.fori_loop(0, 3, lambda i, y: put(y, i + 1, at(kept, i) + 1), kept)


def two_arrays_swapped(x):
    def turn(i, pair):
        return put(pair[1], i, at(pair[0], i + 1)), pair[0]

    return lax.fori_loop(0, 3, turn, (x, x + 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(-1),
        lambda x: x - x[:, :1],
        lambda x: x + x[:, ::-1],
        lambda x: x + jnp.arange(LANES),
        lambda x: jnp.where((x > 7).any(), x, 0),
        lambda x: x.reshape(-1, 2),
        lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
        lambda x: jnp.sort(x, 0),
        lambda x: x.astype(jnp.float16) + 1,
        lambda x: (put(x, 1, at(x, 0)),) * 2,
        lambda x: (x[:0] + 1, x[:0].sum(0)),
        read_after_it_is_written,
        written_anew_at_each_turn,
        carried_and_also_read,
        two_arrays_swapped,
    ],
)
def test_what_would_go_wrong_in_vectors_or_in_place_is_still_right(function):
    assert_as_in_xla(function, numbers(5, LANES))


def test_a_loop_inside_a_function_without_a_translation_is_still_a_kernel(declined):
    def function(x):
        loop = functools.partial(lax.fori_loop, 0, 5, lambda i, y: y + at(x, i), x[0])
        return loop_in_vectors(loop, LANES).sum()

    x = numbers(5, LANES)
    assert ours(function, x) == x.sum() + x[0].sum()
    assert len(declined()) == 1


def test_a_kernel_can_be_mapped_and_differentiated():
    def cubed(x):
        return in_vectors(lambda: x**3, LANES)

    x = numbers(3, LANES)
    np.testing.assert_array_equal(jax.jit(jax.vmap(cubed))(x), x**3)
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: cubed(x).sum()))(x), 3 * x**2)


@pytest.mark.parametrize("dtype", [bool, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "wanted", "period"),
    [((8, 8), (8, 8), 1), ((13, 30), (36, 13), 3), ((96, 9), (9, 75), 1), ((2, 5), (7, 2), 1)],
)
def test_a_matrix_is_transposed_cut_and_padded(shape, wanted, period, dtype, declined):
    matrix = np.random.default_rng(0).normal(size=shape).clip(0).astype(dtype)
    expected = np.vstack([matrix.T, *[matrix.T[-period:]] * 6])[: wanted[0], : wanted[1]]
    with jax.enable_x64(True):
        found = jax.jit(lambda x: transposed(x, wanted, period))(matrix)
        of_a_constant = jax.jit(lambda: transposed(matrix, wanted, period))()
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(of_a_constant, expected)
    assert bool(declined()) == (min(shape) < 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 40), (16, 16), (37, 1000)])
def test_rows_are_sorted_side_by_side(shape, dtype, declined):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=shape).round(1).astype(dtype)
    rows[:, :4] = [np.inf, -np.nan, -np.inf, np.nan]
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(ascending))(rng.permuted(rows, axis=1))
    np.testing.assert_array_equal(found, np.sort(rows))
    assert not declined()


def test_a_vector_takes_only_the_branch_that_its_lanes_need(declined):
    def tripled_if_odd(x):
        is_odd = x % 2 == 1
        return lax.cond(is_odd.any(), lambda: jnp.where(is_odd, 3 * x, x), lambda: x)

    def by_number(x, index):
        return lax.switch(index, [jnp.negative, lambda x: x + 1, jnp.abs], x)

    x = 2 * np.arange(LANES, dtype=np.int32) - 20
    assert_as_in_xla(tripled_if_odd, x + (np.arange(LANES) == 20).astype(np.int32))
    for index in range(-1, 4):
        assert_as_in_xla(by_number, x, np.int32(index))
    assert not declined()


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize(("members", "steps"), [(17, 17), (16, 16), (16, 32), (1, 45)])
def test_a_wrong_value_is_found_at_any_step(members, steps, dtype, declined):
    check = jax.jit(jax.vmap(functools.partial(all_pass, jh.Poisson([1.0]).accepts)))
    wrongs = [-1] if dtype == np.int32 else [-1, 0.5, np.inf, np.nan]
    for step, wrong in zip(range(steps), itertools.cycle(wrongs)):
        rows = np.full((members, steps), 3, dtype)
        rows[step % members, step] = wrong
        np.testing.assert_array_equal(check(rows), np.arange(members) != step % members)
    assert not declined()


def test_a_test_may_depend_on_the_member():
    def below(limit, values):
        return all_pass(lambda x: x < limit, values)

    found = jax.jit(jax.vmap(below, (0, None)))(np.array([5, 50]), np.arange(40))
    assert found.tolist() == [False, True]


MOVES = [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize(
    "family",
    [
        jh.Categorical(np.full((2, 40), 1 / 40)),
        jh.Independent([jh.Gaussian([0.0, 1], [1.0, 1]), jh.Poisson([1.0, 4])]),
        jh.Independent([jh.GammaFamily([1.0, 5], [1.0, 3]), jh.VonMises([3.0, 0], [0.7, 2])]),
        jh.StudentT([0.0, 1], [1.0, 1], [4.0, 4]),
        jh.NegativeBinomial([1.0, 4], [2.0, 2]),
    ],
    ids=["categorical", "conjugate", "movement", "student_t", "negative_binomial"],
)
def test_a_gradient_runs_in_kernels_of_our_own(family, declined):
    model = jh.HMM(MOVES, family, effects=np.zeros((2, 2, 1)))

    def total(model, y):
        return jh.log_likelihood(model, jh.Sequences([y], covariates=[jnp.zeros((40, 1))]))

    y = jax.ShapeDtypeStruct((16, 40, *family.event_shape), np.float32)
    text = jax.jit(jax.vmap(jax.grad(total), (None, 0))).lower(model, y).as_text()
    assert "custom_call @jaxhmm_" in text
    assert not declined()


@pytest.mark.parametrize("members", [1, 64])
def test_a_likelihood_chooses_its_arithmetic_inside_its_kernel(members, declined):
    model = jh.HMM(MOVES, jh.Gaussian([0.0, 1], [1.0, 1]), [0.5, 0.5])
    total = jax.jit(jax.vmap(jh.log_likelihood, (None, 0)))
    assert "stablehlo.case" not in total.lower(model, numbers(members, 50)).as_text()
    assert not declined()


def test_an_exported_likelihood_needs_no_kernel_of_ours():
    model = jh.HMM(MOVES, jh.Gaussian([0.0, 1], [1.0, 1]))
    y = numbers(50)
    function = jax.jit(functools.partial(jh.log_likelihood, model))
    exported = jax.export.export(function)(y)
    assert "@jaxhmm_" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(y), function(y), rtol=1e-6)
