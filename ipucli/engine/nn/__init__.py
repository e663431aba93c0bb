"""The mathematics that both back ends share: operations, losses and update rules."""
