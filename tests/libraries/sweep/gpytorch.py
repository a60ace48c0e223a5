"""Gaussian processes: training, and prediction with variances."""

import gpytorch
import torch
from gpytorch import kernels, likelihoods, priors, variational

from tests.libraries.sweep import case, noise


def data(count, width=1, seed=0):
    x = noise(count, width, seed=seed).sigmoid()
    return x, (6 * x.sum(-1)).sin() + noise(count, seed=seed + 1) / 5


class Exact(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel, likelihood=None):
        super().__init__(x, y, likelihood or likelihoods.GaussianLikelihood())
        self.level, self.kernel = gpytorch.means.ConstantMean(), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, family=variational.CholeskyVariationalDistribution):
        points = torch.linspace(0, 1, 4).unsqueeze(1)
        super().__init__(variational.VariationalStrategy(self, points, family(4, mean_init_std=0.0)))
        self.level, self.kernel = gpytorch.means.ConstantMean(), kernels.ScaleKernel(kernels.RBFKernel())

    forward = Exact.forward


def fit(model, objective, x, y, steps=8):
    optimizer, losses = torch.optim.Adam(objective.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = -objective(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    model.eval()
    return losses


KERNELS = {
    "rbf": lambda: kernels.ScaleKernel(kernels.RBFKernel()),
    "matern": lambda: kernels.MaternKernel(ard_num_dims=2),
    "composite": lambda: kernels.PeriodicKernel() * kernels.RQKernel() + kernels.LinearKernel(),
    "spectral": lambda: kernels.SpectralMixtureKernel(2, ard_num_dims=2),
    "priors": lambda: kernels.ScaleKernel(
        kernels.RBFKernel(lengthscale_prior=priors.LogNormalPrior(0.0, 1.0))
        + kernels.RBFKernel(lengthscale_prior=priors.GammaPrior(2.0, 3.0)),
        outputscale_prior=priors.HalfCauchyPrior(1.0),
    ),
}


def regression(kernel, count, likelihood=None, dtype=torch.float32):
    x, y = (each.to(dtype) for each in data(count, 2))
    model = Exact(x, y, kernel, likelihood).to(dtype)
    losses = fit(model, gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y)
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        predicted = model.likelihood(model(data(9, 2, 3)[0].to(dtype)))
        return losses, predicted.mean, predicted.variance, sorted(model.state_dict())


@case(over=KERNELS)
def exact(name):
    return regression(KERNELS[name](), 60)


@case(tolerance=1e-3)
def conjugate_gradients():
    return regression(KERNELS["rbf"](), 2100)


@case(tolerance=1e-6)
def inducing_points():
    likelihood = likelihoods.GaussianLikelihood()
    kernel = kernels.InducingPointKernel(kernels.RBFKernel(), data(4, 2, 5)[0], likelihood)
    return regression(kernel, 60, likelihood, torch.float64)


@case(over=["Gaussian", "Bernoulli", "StudentT"])
def approximate(name):
    (x, y), model, likelihood = data(80), Variational(), getattr(likelihoods, f"{name}Likelihood")()
    objective = gpytorch.mlls.VariationalELBO(likelihood, model, 80)
    losses = fit(model, objective, x, (y > 0).float() if name == "Bernoulli" else y)
    predicted = model(data(9, seed=3)[0])
    return losses, predicted.mean, predicted.variance
