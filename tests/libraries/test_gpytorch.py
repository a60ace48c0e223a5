"""GPyTorch's regression learns, and its posterior is the one that NumPy computes."""

import gpytorch
import numpy as np
import torch

from tests.libraries.sweep.gpytorch import Exact, Variational, data, fit


def test_exact_regression_gives_the_closed_form():
    (x, y), (new, _) = data(60), data(9, seed=3)
    model = Exact(x, y, gpytorch.kernels.RBFKernel())
    losses = fit(model, gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y, 30)
    assert losses[-1] < losses[0] - 0.5
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        predicted = model(new)

    def kernel(a, b):
        return np.exp(-(((a.double().numpy() - b.numpy().T) / model.kernel.lengthscale.item()) ** 2) / 2)

    weights = np.linalg.solve(kernel(x, x) + model.likelihood.noise.item() * np.eye(60), kernel(x, new)).T
    level = model.level.constant.item()
    np.testing.assert_allclose(predicted.mean, level + weights @ (y.numpy() - level), atol=1e-4)
    np.testing.assert_allclose(predicted.variance, 1 - (weights * kernel(new, x)).sum(1), atol=1e-4)


def test_a_variational_process_classifies():
    x, y = data(80)
    model, likelihood = Variational(), gpytorch.likelihoods.BernoulliLikelihood()
    fit(model, gpytorch.mlls.VariationalELBO(likelihood, model, 80), x, (y > 0).float(), 40)
    assert ((likelihood(model(x)).probs > 0.5) == (y > 0)).float().mean() > 0.85
