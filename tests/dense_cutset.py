"""Cutset fields by plain geometry and dense algebra, sharing no code with the product."""

import itertools

import numpy as np
from scipy import ndimage


def all_edges(shape):
    for row, column in np.ndindex(shape):
        if column + 1 < shape[1]:
            yield (row, column), (row, column + 1)
        if row + 1 < shape[0]:
            yield (row, column), (row + 1, column)


def crossed_edges(shape, curves):
    """For curves in general position: the edges that some segment crosses."""

    def side(p, q, r):
        return np.sign((q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0]))

    segments = [pair for curve in curves for pair in itertools.pairwise(np.asarray(curve)[:, ::-1])]
    return [
        (p, q)
        for p, q in all_edges(shape)
        if any(
            side(p, q, r) != side(p, q, s) and side(r, s, p) != side(r, s, q) for r, s in segments
        )
    ]


def operator(shape, cut, a, boundary):
    cut = {tuple(map(tuple, edge)) for edge in cut}
    matrix = a * np.eye(shape[0] * shape[1])
    neighbours = np.zeros(len(matrix))
    for edge in all_edges(shape):
        ends = [np.ravel_multi_index(site, shape) for site in edge]
        neighbours[ends] += 1
        if edge not in cut:
            matrix[np.ix_(ends, ends)] += np.array([[1, -1], [-1, 1]]) / 4
    return matrix + np.diag(4 - neighbours) / 4 if boundary == "zero" else matrix


def blur_matrix(shape, blur, boundary):
    def along(size):
        identity = np.eye(size)
        if blur == 0:
            return identity
        if boundary == "free":
            return ndimage.gaussian_filter1d(identity, blur, axis=0, mode="reflect", truncate=12)
        gap = np.zeros((1, size))
        odd = np.vstack([identity, gap, -identity[::-1], gap])
        return ndimage.gaussian_filter1d(odd, blur, axis=0, mode="wrap", truncate=12)[:size]

    return np.kron(along(shape[0]), along(shape[1]))


def covariance_root(shape, cut, boundary, sigma, a, noise=0.0, blur=0.0, offset_sd=0.0, smear=None):
    """Lower-triangular R with covariance R Rᵀ, by QR so that the condition is not squared."""
    smooth = sigma * blur_matrix(shape, blur, boundary)
    smooth = smooth @ np.linalg.inv(operator(shape, cut, a, boundary))
    offset = np.full((len(smooth), 1), offset_sd if boundary == "free" else 0.0)
    white = np.full(shape, float(noise))
    for site in np.reshape(cut, (-1, 2)):
        white[tuple(site)] = np.hypot(noise, smear or 0)
    return np.linalg.qr(np.hstack([smooth, np.diag(white.ravel()), offset]).T, mode="r").T


def log_density(field, root):
    white = np.linalg.solve(root, np.ravel(field))
    log_det = np.log(np.abs(np.diag(root))).sum()
    return -0.5 * (white @ white + len(white) * np.log(2 * np.pi)) - log_det
