"""An agent learns a task, and is the same after saving."""

from stable_baselines3 import PPO
from stable_baselines3.common.envs import IdentityEnv


def test_ppo_learns_to_repeat_what_it_sees(tmp_path):
    options = {"n_steps": 64, "learning_rate": 0.002, "gamma": 0.1, "tensorboard_log": str(tmp_path)}
    PPO("MlpPolicy", IdentityEnv(3), seed=0, **options).learn(1280).save(tmp_path / "agent")
    agent = PPO.load(tmp_path / "agent")
    assert [agent.predict(seen, deterministic=True)[0] for seen in range(3)] == [0, 1, 2]
    assert b"rollout/ep_rew_mean" in next(tmp_path.glob("PPO_1/events*")).read_bytes()
