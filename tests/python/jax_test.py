"""The Python package with JAX, on its default device. These tests skip without it."""

import numpy as np
import pytest

import sparloom

jax = pytest.importorskip("jax")
jnp = jax.numpy

TWICE = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"


@pytest.fixture(params=["direct", "planned"])
def prepare(request):
    def prepare(text, **arguments):
        kernel = sparloom.compile(text)
        return kernel.plan(**arguments) if request.param == "planned" else kernel

    return prepare


def test_its_arrays_give_its_own_kind(prepare):
    x = jnp.array([1.0, 2])
    y = prepare(TWICE, x=x)(x=x)
    assert isinstance(y, jax.Array)
    assert (y.devices(), y.tolist()) == (x.devices(), [2, 4])


@pytest.mark.parametrize(("element", "name"), [("i16", "int16"), ("u16", "uint16"), ("u32", "uint32")])
def test_short_and_unsigned_integers(prepare, element, name):
    x = jnp.array([1, 200], name)
    y = prepare(TWICE.replace("f32", element), x=x)(x=x)
    assert (y.dtype, y.tolist()) == (x.dtype, [2, 400])


@pytest.mark.parametrize("text", [TWICE, "kernel k(x: f32[N], inout y: f32[N]) { y[i] += x[i] }"])
def test_its_arrays_are_never_written(prepare, text):
    x, y = jnp.array([1.0, 2]), jnp.zeros(2)
    with pytest.raises(sparloom.Error, match="'y' is written .* immutable"):
        prepare(text, x=x)(x=x, y=y)
    assert y.tolist() == [0, 0]


@pytest.mark.parametrize("element", ["i64", "f64"])
def test_an_output_is_never_narrowed(prepare, element):
    x = jnp.array([2**31 - 1, 2**31 - 1, 6])
    total = prepare(f"kernel k(x: i32[N]) -> (y: {element}[]) {{ y[] = sum({element}(x[i]) for i) }}", x=x)
    with pytest.raises(sparloom.Error, match=f"'y' is {element}, which JAX would narrow"):
        total(x=x)
    with jax.enable_x64():
        assert total(x=x).item() == 4294967300


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacfwd, jax.jacrev, jax.make_jaxpr])
def test_a_tracer_is_an_error(prepare, transform):
    x = jnp.array([1.0, 2])
    twice = prepare(TWICE, x=x)
    with pytest.raises(sparloom.Error, match="'x' is being traced .* jax.pure_callback"):
        transform(lambda x: twice(x=x))(x)


def test_a_compiled_function_calls_back():
    twice = sparloom.compile(TWICE)

    @jax.jit
    def function(x):
        return 1 + jax.pure_callback(lambda x: twice(x=x), jax.ShapeDtypeStruct(x.shape, x.dtype), 10 * x)

    assert function(np.array([1, 2], np.float32)).tolist() == [21, 41]


def test_a_deleted_array_is_an_error():
    x = jnp.array([1.0, 2])
    x.delete()
    with pytest.raises(sparloom.Error, match="'x'"):
        sparloom.compile(TWICE)(x=x)
