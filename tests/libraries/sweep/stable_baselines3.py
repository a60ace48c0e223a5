"""stable-baselines3: every algorithm learns, and its files open in the other library."""

from tests.libraries.sweep import case, noise, on_pytorch
from tests.libraries.sweep._training import own_folder, weights

ON_POLICY, OFF_POLICY = {"n_steps": 16}, {"learning_starts": 16, "batch_size": 8, "buffer_size": 100}
AGENTS = {
    "A2C": ("CartPole-v1", ON_POLICY),
    "A2C-sde": ("Pendulum-v1", ON_POLICY | {"use_sde": True}),
    "PPO": ("CartPole-v1", ON_POLICY | {"batch_size": 8}),
    "PPO-continuous": ("Pendulum-v1", ON_POLICY | {"batch_size": 8, "target_kl": 1.0, "clip_range_vf": 0.2}),
    "PPO-images": ("images", ON_POLICY | {"batch_size": 8, "n_epochs": 1, "policy": "CnnPolicy"}),
    "PPO-dict": ("dict", ON_POLICY | {"batch_size": 8, "n_epochs": 1, "policy": "MultiInputPolicy"}),
    "PPO-multidiscrete": ("multidiscrete", ON_POLICY | {"batch_size": 8}),
    "PPO-multibinary": ("multibinary", ON_POLICY | {"batch_size": 8}),
    "DQN": ("CartPole-v1", OFF_POLICY | {"target_update_interval": 4}),
    "DQN-her": ("bits", OFF_POLICY | {"policy": "MultiInputPolicy"}),
    "DDPG": ("Pendulum-v1", OFF_POLICY),
    "TD3": ("Pendulum-v1", OFF_POLICY | {"n_steps": 3}),
    "SAC": ("Pendulum-v1", OFF_POLICY),
    "SAC-sde": ("Pendulum-v1", OFF_POLICY | {"use_sde": True}),
}


def _agent(name, **extra):
    import stable_baselines3 as sb3
    from stable_baselines3.common import envs

    world, options = AGENTS[name]
    made = {
        "images": lambda: envs.FakeImageEnv(screen_height=40, screen_width=40),
        "dict": envs.SimpleMultiObsEnv,
        "multidiscrete": lambda: envs.IdentityEnvMultiDiscrete(3),
        "multibinary": lambda: envs.IdentityEnvMultiBinary(3),
        "bits": lambda: envs.BitFlippingEnv(3),
    }.get(world, lambda: world)()
    extra |= {"replay_buffer_class": sb3.HerReplayBuffer} if world == "bits" else {}
    return getattr(sb3, name.partition("-")[0])(
        **{"policy": "MlpPolicy", "env": made, "seed": 0} | options | extra
    )


def _handed_over(name, writes):
    agent = _agent(name, tensorboard_log=str(own_folder()))
    before = weights(agent.policy)
    agent.learn(40)
    after = weights(agent.policy)
    assert all(each.isfinite().all() for each in after.values())
    assert any(not after[key].equal(each) for key, each in before.items())
    if writes:
        agent.save("agent")
        agent.policy.save("policy.pt")
    loaded = type(agent).load("agent", env=agent.env)
    loaded.observation_space.seed(0)
    actions = [loaded.predict(loaded.observation_space.sample(), deterministic=True)[0] for _ in range(4)]
    found = actions, weights(loaded.policy), weights(type(agent.policy).load("policy.pt"))
    loaded.learn(20)
    return found


@case(over=AGENTS)
def learns_and_loads_pytorchs(name):
    return _handed_over(name, on_pytorch())


@case(over=["PPO", "DQN", "SAC"], eagerflow_first=True)
def pytorch_loads_ours(name):
    return _handed_over(name, not on_pytorch())


@case(tolerance=1e-3)
def dqn_learns_the_same():
    """All its draws are NumPy's."""
    from tests.libraries.sweep import same_weights

    agent = _agent("DQN")
    same_weights(agent.q_net)
    agent.q_net_target.load_state_dict(agent.q_net.state_dict())
    return weights(agent.learn(100).policy)


@case(over=["A2C", "PPO-continuous"])
def gradients_of_a_policy(name):
    from tests.libraries.sweep import same_weights

    policy = same_weights(_agent(name).policy)
    actions = noise(5, 1) if "continuous" in name else (noise(5) > 0).long()
    found = policy.evaluate_actions(noise(5, *policy.observation_space.shape), actions)
    sum(each.sum() for each in found).backward()
    return found, [each.grad for each in policy.parameters()]


@case
def logs_to_tensorboard():
    import numpy as np
    from stable_baselines3.common import logger

    log = logger.configure(str(folder := own_folder()), ["tensorboard", "csv"])
    log.record("histogram", noise(9), exclude="csv")
    log.record("image", logger.Image(np.zeros((4, 4, 3), "uint8"), "HWC"), exclude="csv")
    log.record("hparams", logger.HParam({"lr": 0.1, "kind": "a"}, {"reward": 0.0}), exclude="csv")
    log.record("reward", 1.5)
    log.dump(1)
    log.close()
    return (folder / "progress.csv").read_text()
