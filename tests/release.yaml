# What the last release offered. tests/support/release.py writes this file.
commit: 906f511d1803249eeefb5d4cfdc7c53ec01d7fbf
built_in: [ppo, a2c, trpo, es, dqn, rainbow, sac, td3, ddpg, pois, optimist, novelty, independent,
  maddpg, matrpo, train, evaluate, rollout, import, surface, line_search, hessian, cliffs, ablate,
  mutate, cluster, gallery, influence, python, Acrobot-v1, CartPole-v1, MountainCar-v0, MountainCarContinuous-v0,
  Pendulum-v1, HalfCheetah-v4, HalfCheetah-v5, Hopper-v4, Hopper-v5, Swimmer-v4, Swimmer-v5,
  Walker2d-v4, Walker2d-v5, rlfleet/LQG-v0, rlfleet/LeftTurn-v0, rlfleet/Navigation-v0, rlfleet/Push-v0,
  rlfleet/PredatorPrey-v0, rlfleet/Atari, rlfleet/FrameSkip, rlfleet/FrameStack, rlfleet/History,
  rlfleet/TimeFeature]
public:
  metadata: [name, namespace, labels, annotations]
  spec: [stages, stages.name, resources, resources.pool, resources.workers, resources.cpus,
    resources.gpus, resources.memory, code, pip, revision, files]
  rlfleet: [RlfleetError, __version__, load_policy, parallel_env, results, run]
  rlfleet.load_policy(): [name, stage, run, agent, checkpoint, store]
  rlfleet.parallel_env(): [env_id, kwargs]
  rlfleet.results(): [name, stage, store]
  rlfleet.run(): [spec, store, workers, overrides, report]
  rlfleet.plugin: [PPO, AgentStage, Agents, Algorithm, AlgorithmSettings, Batch, Cohort, Context,
    Count, Figure, Fraction, Heading, Media, Mistake, OnPolicy, OnPolicySettings, PPOSettings,
    Positive, Real, Result, Schedule, Stage, Subject, Table, Task, Text, Workbench, load_agents,
    play]
  rlfleet.plugin.load_agents(): [store, subjects, device]
  rlfleet.plugin.play(): [env, agents, seeds, deterministic, metrics, horizon, render, watch]
  rlfleet run: [--store, --workers, --set, --report, --no-report]
  rlfleet validate: [--set, --store]
  rlfleet plan: [--store, --set, --workers, --format]
  rlfleet schema: []
  rlfleet results: [--store, --format]
  rlfleet curves: [--store, --format, --output, --stage]
  rlfleet report: [--store, --output]
  rlfleet list: [--store, --format]
  rlfleet status: [--store, --watch, --runs, --format, --cluster, --namespace, -n, --context]
  rlfleet render: [--cluster, --set, --store]
  rlfleet bundle: [--set, --store]
  rlfleet submit: [--cluster, --set, --context, --follow]
  rlfleet logs: [--cluster, --namespace, -n, --context, --follow, --no-follow]
  rlfleet cancel: [--cluster, --namespace, -n, --context]
  rlfleet import: [--env, --vecnormalize, --allow-pickle, --store]
  rlfleet repair: [--store, --dry-run]
  rlfleet pull: [--output, --store]
  rlfleet export: [--agent, --checkpoint, --output, --store]
  rlfleet delete: [--store]
  rlfleet gc: [--store, --dry-run]
  stage train: [env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs,
    algorithm, steps, seeds, params, params_from, env_workers, checkpoint_every, keep_checkpoints,
    eval, eval.every, eval.episodes, eval.deterministic, eval.env, eval.env.id, eval.env.kwargs,
    eval.env.wrappers, eval.env.wrappers.id, eval.env.wrappers.kwargs, eval.metrics, eval.team,
    stop, stop.return, cases, grid, search, search.space, search.space.choice, search.space.uniform,
    search.space.log_uniform, search.samples, search.seed, search.min_steps, search.reduction,
    init, init.agents, init.agents.stage, init.agents.where, init.agents.top_settings, init.agents.top,
    init.checkpoints]
  stage evaluate: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics]
  stage rollout: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, video, activations]
  stage import: [files, env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs,
    vecnormalize, allow_pickle]
  stage surface: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, steps, grid_size, magnitude, direction_seed, directions, x, x.stage,
    x.vector, x.file, y, y.stage, y.vector, y.file, scale, scale.stage, scale.vector, scale.file,
    critic]
  stage line_search: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, steps, points, distance, gradient_episodes, gradient_steps, direction_seed,
    safe_step]
  stage hessian: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, steps, of]
  stage cliffs: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, line_search, cliff_steps, per_group, trials, steps, n_steps, learning_rate]
  stage ablate: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, layer, units]
  stage mutate: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, std, mode, mean, children, mask_seed]
  stage cluster: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, clusters, channels, normalize, frequencies, spectrum_size, standardize,
    dimensions, cluster_seed]
  stage gallery: [agents, agents.stage, agents.where, agents.top_settings, agents.top, checkpoints,
    env, env.id, env.kwargs, env.wrappers, env.wrappers.id, env.wrappers.kwargs, episodes, env_seed,
    deterministic, metrics, clusters, clips, clip_width, width, height, fps, max_steps]
  stage influence: [graph, graph.edges, graph.directed, graph.weighted, graph.header, graph.barabasi_albert,
    graph.barabasi_albert.nodes, graph.barabasi_albert.seed, graph.barabasi_albert.edges_per_node,
    graph.erdos_renyi, graph.erdos_renyi.nodes, graph.erdos_renyi.seed, graph.erdos_renyi.probability,
    graph.watts_strogatz, graph.watts_strogatz.nodes, graph.watts_strogatz.seed, graph.watts_strogatz.neighbours,
    graph.watts_strogatz.probability, model, p, k, simulations, methods, estimator, hops, sources,
    correlation, correlation.sets, correlation.repeats, node2vec, node2vec.dimensions, node2vec.walks,
    node2vec.length, node2vec.p, node2vec.q, node2vec.window, node2vec.epochs, seed]
  stage python: [function, params, grid, seeds, gpu]
  algorithm ppo: [n_envs, n_steps, learning_rate, gamma, gae_lambda, normalize, normalize.norm_obs,
    normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.ortho_init, policy_kwargs.log_std_init, policy_kwargs.full_std,
    policy_kwargs.n_components, use_sde, sde_sample_freq, pipelined, batch_size, n_epochs, clip_range,
    clip_range_vf, normalize_advantage, ent_coef, vf_coef, max_grad_norm, target_kl]
  algorithm a2c: [n_envs, n_steps, learning_rate, gamma, gae_lambda, normalize, normalize.norm_obs,
    normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.ortho_init, policy_kwargs.log_std_init, policy_kwargs.full_std,
    policy_kwargs.n_components, policy_kwargs.optimizer_class, policy_kwargs.optimizer_kwargs,
    policy_kwargs.optimizer_kwargs.eps, use_sde, sde_sample_freq, pipelined, normalize_advantage,
    ent_coef, vf_coef, max_grad_norm, use_rms_prop, rms_prop_eps]
  algorithm trpo: [n_envs, n_steps, learning_rate, gamma, gae_lambda, normalize, normalize.norm_obs,
    normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.ortho_init, policy_kwargs.log_std_init, policy_kwargs.full_std,
    policy_kwargs.n_components, use_sde, sde_sample_freq, batch_size, n_critic_updates, target_kl,
    cg_max_steps, cg_damping, line_search_shrinking_factor, line_search_max_iter, normalize_advantage,
    sub_sampling_factor]
  algorithm es: [sigma, learning_rate, l2_coef, min_episodes, min_steps, normalize, normalize.norm_obs,
    normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.ortho_init, policy_kwargs.log_std_init, policy_kwargs.full_std,
    policy_kwargs.n_components]
  algorithm dqn: [n_envs, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma,
    train_freq, gradient_steps, n_steps, optimize_memory_usage, replay_buffer_class, replay_buffer_kwargs,
    replay_buffer_kwargs.n_sampled_goal, replay_buffer_kwargs.goal_selection_strategy, normalize,
    normalize.norm_obs, normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma,
    target_update_interval, exploration_fraction, exploration_initial_eps, exploration_final_eps,
    max_grad_norm, double_q, loss, policy_kwargs, policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs,
    policy_kwargs.features_extractor_kwargs.features_dim, policy_kwargs.normalize_images, policy_kwargs.net_arch,
    policy_kwargs.activation_fn]
  algorithm rainbow: [n_envs, learning_rate, buffer_size, learning_starts, batch_size, tau,
    gamma, train_freq, gradient_steps, n_steps, optimize_memory_usage, replay_buffer_class,
    replay_buffer_kwargs, replay_buffer_kwargs.n_sampled_goal, replay_buffer_kwargs.goal_selection_strategy,
    normalize, normalize.norm_obs, normalize.norm_reward, normalize.clip_obs, normalize.clip_reward,
    normalize.gamma, target_update_interval, exploration_fraction, exploration_initial_eps,
    exploration_final_eps, max_grad_norm, double_q, loss, policy_kwargs, policy_kwargs.features_extractor_class,
    policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.activation_fn, dueling,
    prioritized_replay, prioritized_replay_alpha, prioritized_replay_beta0, noisy, noisy_std,
    distributional, n_atoms, v_min, v_max]
  algorithm sac: [n_envs, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma,
    train_freq, gradient_steps, n_steps, optimize_memory_usage, replay_buffer_class, replay_buffer_kwargs,
    replay_buffer_kwargs.n_sampled_goal, replay_buffer_kwargs.goal_selection_strategy, normalize,
    normalize.norm_obs, normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma,
    qf_learning_rate, policy_delay, noise_type, noise_std, noise_theta, noise_dt, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.qf,
    policy_kwargs.activation_fn, policy_kwargs.n_critics, policy_kwargs.log_std_init, policy_kwargs.clip_mean,
    policy_kwargs.use_expln, ent_coef, target_entropy, target_update_interval, use_sde, sde_sample_freq,
    use_sde_at_warmup]
  algorithm td3: [n_envs, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma,
    train_freq, gradient_steps, n_steps, optimize_memory_usage, replay_buffer_class, replay_buffer_kwargs,
    replay_buffer_kwargs.n_sampled_goal, replay_buffer_kwargs.goal_selection_strategy, normalize,
    normalize.norm_obs, normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma,
    qf_learning_rate, policy_delay, noise_type, noise_std, noise_theta, noise_dt, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.qf,
    policy_kwargs.activation_fn, policy_kwargs.n_critics, target_policy_noise, target_noise_clip]
  algorithm ddpg: [n_envs, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma,
    train_freq, gradient_steps, n_steps, optimize_memory_usage, replay_buffer_class, replay_buffer_kwargs,
    replay_buffer_kwargs.n_sampled_goal, replay_buffer_kwargs.goal_selection_strategy, normalize,
    normalize.norm_obs, normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma,
    qf_learning_rate, policy_delay, noise_type, noise_std, noise_theta, noise_dt, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.qf,
    policy_kwargs.activation_fn, policy_kwargs.n_critics, target_policy_noise, target_noise_clip]
  algorithm pois: [horizon, gamma, normalize_return, return_bound, exploration, n_episodes,
    delta, offline_steps, self_normalize, natural_gradient, use_ess, center_returns, net_arch,
    log_std_init]
  algorithm optimist: [horizon, gamma, normalize_return, return_bound, low, high, sigma, log_std_range,
    arms_per_axis, kappa, delta, constant_delta, truncate, bonus_factor, regret_episodes]
  algorithm novelty: [n_envs, n_steps, learning_rate, gamma, gae_lambda, normalize, normalize.norm_obs,
    normalize.norm_reward, normalize.clip_obs, normalize.clip_reward, normalize.gamma, policy_kwargs,
    policy_kwargs.features_extractor_class, policy_kwargs.features_extractor_kwargs, policy_kwargs.features_extractor_kwargs.features_dim,
    policy_kwargs.normalize_images, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.ortho_init, policy_kwargs.log_std_init, policy_kwargs.full_std,
    policy_kwargs.n_components, use_sde, sde_sample_freq, pipelined, batch_size, n_epochs, clip_range,
    clip_range_vf, normalize_advantage, ent_coef, vf_coef, max_grad_norm, target_kl, population,
    method, distance, aggregate, joint_dataset, joint_states, weighting, alpha, adaptive_increment,
    adaptive_window, smart_step, smart_window, smart_statistic, cap_novelty, always_bisect,
    threshold, grace_steps, tolerance]
  algorithm independent: [n_envs, learner, learners, shared]
  algorithm maddpg: [critic, pooling, n_envs, train_freq, gradient_steps, batch_size, buffer_size,
    learning_rate, gamma, tau, max_grad_norm, logit_penalty, soft_actions, noise_std, policy_kwargs,
    policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.qf]
  algorithm matrpo: [mode, graph, admm_rounds, edge_order, rho, n_envs, n_steps, gamma, gae_lambda,
    target_kl, cg_max_steps, cg_damping, sub_sampling_factor, learning_rate, n_critic_updates,
    batch_size, policy_kwargs, policy_kwargs.net_arch, policy_kwargs.net_arch.pi, policy_kwargs.net_arch.vf,
    policy_kwargs.activation_fn, policy_kwargs.log_std_init]
