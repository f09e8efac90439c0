# A CNN on Atari frames. Install with `pip install '.[atari]'`.
# The settings are RL Baselines3 Zoo's (hyperparams/ppo.yml, MIT licence), which trains for 1e7 steps.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: pong
spec:
  stages:
    - name: agents
      train:
        env:
          id: PongNoFrameskip-v4
          wrappers:
            - rlfleet/Atari
            - {id: rlfleet/FrameStack, kwargs: {frames: 4}}
        algorithm: ppo
        steps: 4096   # enough to see it work, and far too few to win
        params:
          n_envs: 8
          n_steps: 128
          n_epochs: 4
          batch_size: 256
          learning_rate: lin_2.5e-4
          clip_range: lin_0.1
          ent_coef: 0.01
    - name: game
      rollout: {agents: agents, video: mp4}
