from tests.rollout.contract import Contract


class TestOnTheStandIn(Contract):
    pass
