"""Particles, meshes and grids."""

from collections.abc import Callable

import torch
from inputs import csr, ints, offsets_of, rand, scatter_sum
from job import COMPILED, Job, Peers, Scale, compiled_on_first_call, job, pytorch
from torch import Tensor


def lattice_edges(side: int, steps: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """The ends of the edges that join each point of a square lattice to those the given steps away."""
    point = torch.arange(side * side).view(side, side)[:-1, 1:-1].flatten()
    far = point[:, None] + torch.tensor([down * side + right for down, right in steps])
    return point.repeat_interleave(len(steps)), far.flatten()


@job
def sph_density(n: Scale) -> Job:
    """A cubic spline summed over a neighbour list, which is rebuilt as the particles move."""
    text = """
    kernel sph_density(at: i32[N + 1], near: i32[P], x: f32[N, 3], mass: f32[N], h: f32) -> (rho: f32[N]) {
      for i in 0..N {
        for p in at[i]..at[i + 1] {
          let j = near[p]
          let q = sqrt(sum((x[i, c] - x[j, c]) * (x[i, c] - x[j, c]) for c)) / h
          if q < 1 {
            rho[i] += mass[j] * (1 - 1.5 * q * q + 0.75 * q * q * q)
          } else if q < 2 {
            rho[i] += mass[j] * 0.25 * (2 - q) * (2 - q) * (2 - q)
          }
        }
      }
    }"""
    count, h = n(300_000), 0.5
    lengths = 20 + ints(40, count)
    own = torch.repeat_interleave(lengths)
    near = ((own + ints(3000, len(own)) - 1500) % count).int()
    x, mass = torch.rand(count, 3), torch.rand(count)

    def peer(x: Tensor, mass: Tensor) -> Tensor:
        q = (x[own] - x[near]).square().sum(1).sqrt() / h
        spline = torch.where(q < 1, 1 - 1.5 * q**2 + 0.75 * q**3, 0.25 * (2 - q).relu() ** 3)
        return scatter_sum(mass[near] * spline, own, count)

    inputs = {"at": offsets_of(lengths).int(), "near": near, "x": x, "mass": mass, "h": h}
    return Job(text, inputs, pytorch(peer, x, mass), None)


@job
def particle_to_grid(n: Scale) -> Job:
    """Cloud in cell: each particle shares its charge among eight points of a periodic grid."""
    text = """
    kernel particle_to_grid(x: f32[P, 3], charge: f32[P]) -> (rho: f32[N, N, N]) {
      for p in 0..P {
        let cell[axis] = i64(x[p, axis])
        let share[axis, far] = 1 - abs(x[p, axis] - f32(cell[axis] + far))
        for a in 0..2 {
          for b in 0..2 {
            for c in 0..2 {
              let weight = share[0, a] * share[1, b] * share[2, c]
              rho[wrap(cell[0] + a), wrap(cell[1] + b), wrap(cell[2] + c)] += charge[p] * weight
            }
          }
        }
      }
    }"""
    count, side = n(1_500_000), n(128)
    x, charge = torch.rand(count, 3) * side, torch.rand(count)
    corners = torch.cartesian_prod(*[torch.arange(2)] * 3).int()

    def peer(x: Tensor, charge: Tensor) -> Tensor:
        point = x.int()[:, None] + corners
        weight = (1 - (x[:, None] - point).abs()).prod(-1)
        i, j, k = (point % side).unbind(-1)
        return scatter_sum(
            (charge[:, None] * weight).flatten(), ((i * side + j) * side + k).flatten(), side**3
        )

    return Job(text, {"x": x, "charge": charge, "N": side}, pytorch(peer, x, charge), None)


@job
def spring_forces(n: Scale) -> Job:
    """A cloth. Each spring pulls on both of its ends."""
    text = """
    kernel spring_forces(ends: i32[S, 2], rest: f32[S], x: f32[N, 3], stiffness: f32) -> (force: f32[N, 3]) {
      for s in 0..S {
        let a = ends[s, 0]
        let b = ends[s, 1]
        let length = sqrt(sum((x[b, c] - x[a, c]) * (x[b, c] - x[a, c]) for c))
        let pull = stiffness * (length - rest[s]) / length
        for c in 0..3 {
          force[a, c] += pull * (x[b, c] - x[a, c])
          force[b, c] += -pull * (x[b, c] - x[a, c])
        }
      }
    }"""
    side, stiffness = n(1024), 40.0
    a, b = lattice_edges(side, [(0, 1), (1, -1), (1, 0), (1, 1)])
    rest, x = torch.rand(len(a)), rand(side * side, 3)

    def peer(x: Tensor) -> Tensor:
        along = x[b] - x[a]
        length = along.square().sum(1).sqrt()
        pull = (stiffness * (length - rest) / length)[:, None] * along
        return scatter_sum(pull, a, len(x)).index_add(0, b, -pull)

    inputs = {"ends": torch.stack([a, b], 1).int(), "rest": rest, "x": x, "stiffness": stiffness}
    return Job(text, inputs, pytorch(peer, x), ("ends",))


@job
def face_fluxes(n: Scale) -> Job:
    """Finite volumes: the upwind flux of five species leaves a face's owner and enters its neighbour."""
    text = """
    kernel face_fluxes(owner: i32[F], neighbour: i32[F], normal: f64[F, 2], velocity: f64[C, 2],
                       u: f64[C, S], volume: f64[C]) -> (change: f64[C, S]) {
      let speed[f] = 0.5 * sum((velocity[owner[f], c] + velocity[neighbour[f], c]) * normal[f, c] for c)
      let flux[f, s] = speed[f] * select(speed[f] > 0, u[owner[f], s], u[neighbour[f], s])
      change[owner[f], s] += -flux[f, s]
      change[neighbour[f], s] += flux[f, s]
      change[c, s] = change[c, s] / volume[c]
    }"""
    side = n(1024)
    owner, neighbour = (ends.int() for ends in lattice_edges(side, [(0, 1), (1, 0)]))
    shapes = ((len(owner), 2), (side * side, 2), (side * side, 5))
    normal, velocity, u = (rand(*shape, dtype=torch.float64) for shape in shapes)
    volume = 1 + torch.rand(len(u), dtype=torch.float64)

    def peer(velocity: Tensor, u: Tensor) -> Tensor:
        speed = 0.5 * ((velocity[owner] + velocity[neighbour]) * normal).sum(1, keepdim=True)
        flux = speed * torch.where(speed > 0, u[owner], u[neighbour])
        return scatter_sum(-flux, owner, len(u)).index_add(0, neighbour, flux) / volume[:, None]

    inputs = {"owner": owner, "neighbour": neighbour, "normal": normal, "velocity": velocity}
    peers = pytorch(peer, velocity, u)
    return Job(text, inputs | {"u": u, "volume": volume}, peers, ("owner", "neighbour"), 1e-12)


@job
def jacobi_sweeps(n: Scale) -> Job:
    """Eight damped sweeps from zero, as a multigrid smoother makes."""
    text = """
    kernel jacobi_sweeps(A: csr<f64>[N, N], diagonal: f64[N], b: f64[N], sweeps: i64) -> (x: f64[N]) {
      for sweep in 0..sweeps {
        x[i] = x[i] + 0.8 * (b[i] - sum(A[i, j] * x[j] for j)) / diagonal[i]
      }
    }"""
    side, sweeps = n(96), 8
    points = side**3
    row = torch.arange(points).repeat_interleave(7)
    col = row + torch.tensor([-side * side, -side, -1, 0, 1, side, side * side]).repeat(points)
    inside = (col >= 0) & (col < points)
    row, col = row[inside], col[inside]
    diagonal, b = 6 + torch.rand(points, dtype=torch.float64), rand(points, dtype=torch.float64)
    a = csr(row, col, torch.where(row == col, diagonal[row], -1), (points, points))

    def relax(x: Tensor, product: Tensor) -> Tensor:
        return x + 0.8 * (b - product) / diagonal

    def sweep_with(step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        x = torch.zeros_like(b)
        for _ in range(sweeps):
            x = step(x, a @ x)
        return x

    # PyTorch cannot compile a sparse product, so only the step between the products is compiled.
    compiled = compiled_on_first_call(relax)
    peers: Peers = {"eager": lambda: sweep_with(relax), COMPILED: lambda: sweep_with(compiled)}
    return Job(text, {"A": a, "diagonal": diagonal, "b": b, "sweeps": sweeps}, peers, ("A",), 1e-12)
