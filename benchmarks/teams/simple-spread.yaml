# Independent PPO with a shared policy on mpe2's simple_spread, through the PettingZoo adapter.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: simple-spread
spec:
  stages:
    - name: ppo
      train:
        env: {id: "mpe2.simple_spread_v4:parallel_env", kwargs: {"N": 3}}
        algorithm: independent
        seeds: 3
        params:
          n_envs: 8
          shared: true
          learner:
            algorithm: ppo
            n_steps: 100
            batch_size: 400
            n_epochs: 8
            learning_rate: lin_2e-3
            gamma: 0.85
            gae_lambda: 0.8
            normalize: true
        cases:
          - {steps: 5e4}
          - {steps: 1, params: {learner: {learning_rate: 0}}}  # a random team
    - name: final
      evaluate: {agents: ppo, episodes: 100, deterministic: false}
