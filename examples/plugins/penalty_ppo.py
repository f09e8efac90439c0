"""PPO with a quadratic penalty on the probability ratio, in place of clipping."""

from rlfleet.plugin import PPO, Positive, PPOSettings


class PenaltyPPO(PPO):
    class Settings(PPOSettings):
        penalty: Positive = 2
        """The weight of the penalty. As a `Positive`, it may differ within a cohort."""

    def policy_loss(self, ratio, advantages):
        # ratio and advantages are [members, rows], and each scalar setting is [members].
        penalty = self.scalar("penalty")[:, None]
        return penalty * (ratio - 1).square() - ratio * advantages
