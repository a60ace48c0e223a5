"""skorch: its estimators and callbacks, in scikit-learn's tools."""

from tests.libraries.sweep import case, noise, on_pytorch, same_weights
from tests.libraries.sweep._training import classifier, own_folder, table, weights


def _data():
    return [each.numpy() for each in table(60).tensors]


def _net(**options):
    import skorch
    import torch

    fixed = {
        "criterion": torch.nn.CrossEntropyLoss,
        "max_epochs": 3,
        "batch_size": 12,
        "lr": 0.1,
        "verbose": 0,
    }
    return skorch.NeuralNetClassifier(classifier(), **fixed | options)


CALLBACKS = [
    "LRScheduler", "Plateau", "WarmRestart", "GradientNormClipping", "EarlyStopping", "Checkpoint",
    "Freezer", "EpochScoring",
]  # fmt: skip


def _callback(name):
    from skorch import callbacks as C

    return {
        "LRScheduler": lambda: C.LRScheduler("CosineAnnealingLR", T_max=3),
        "Plateau": lambda: C.LRScheduler("ReduceLROnPlateau", patience=0, threshold=0.5),
        "WarmRestart": C.LRScheduler,
        "GradientNormClipping": lambda: C.GradientNormClipping(0.1),
        "EarlyStopping": lambda: C.EarlyStopping(patience=1, threshold=0.5, load_best=True),
        "Checkpoint": lambda: C.Checkpoint(dirname=own_folder(), load_best=True),
        "Freezer": lambda: C.Freezer("0.*"),
        "EpochScoring": lambda: C.EpochScoring("f1_macro"),
    }[name]()


@case(over=CALLBACKS)
def classifier_with(name):
    x, y = _data()
    net = _net(callbacks=[_callback(name)]).fit(x, y)
    return net.predict_proba(x), net.history[:, "valid_loss"], weights(net.module_)


@case(over=["NeuralNetRegressor", "NeuralNetBinaryClassifier"])
def estimator(name):
    import skorch
    import torch

    x, y = noise(40, 4).numpy(), (noise(40, seed=1) > 0).float().numpy()
    options = {"max_epochs": 3, "optimizer": torch.optim.LBFGS, "optimizer__max_iter": 2, "verbose": 0}
    net = getattr(skorch, name)(same_weights(torch.nn.Linear(4, 1)), **options)
    return net.fit(x, y[:, None] if name.endswith("Regressor") else y).predict_proba(x)


@case(over=[1, 2])
def grid_search(jobs):
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), _net(train_split=None))
    search = GridSearchCV(
        pipeline, {"neuralnetclassifier__lr": [0.01, 0.2]}, cv=2, n_jobs=jobs, error_score="raise"
    )
    return search.fit(*_data()).cv_results_["mean_test_score"], search.predict(_data()[0])


@case
def saving():
    import pickle

    x, y = _data()
    files = {"f_params": "weights.pt", "f_optimizer": "optimizer.pt", "f_history": "history.json"}
    if on_pytorch():
        _net(optimizer__momentum=0.9).fit(x, y).save_params(**files)
    net = _net(optimizer__momentum=0.9).initialize()
    net.load_params(**files)
    net.save_params(f_params=(path := str(own_folder() / "safe")), use_safetensors=True)
    net.load_params(f_params=path, use_safetensors=True)
    return pickle.loads(pickle.dumps(net)).partial_fit(x, y).predict_proba(x)
