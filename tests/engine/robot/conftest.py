import pytest

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.engine.robot.arms import Arms
from rollbook.engine.services.hosting import ServiceRefusal
from tests.support.arena import TWIN_SIX


class InProcess:
    """The real kinematics, without their service's process."""

    def __init__(self):
        self._kinematics = Kinematics(**TWIN_SIX.kinematics_options())

    async def call(self, name, method, args, kwargs, on_loading=None):
        try:
            return getattr(self._kinematics, method)(*args)
        except ValueError as error:
            raise ServiceRefusal(str(error)) from None


@pytest.fixture
def action_type():
    return "joint"


@pytest.fixture
def service():
    return InProcess()


@pytest.fixture
async def arms(action_type, service):
    return await Arms.start(TWIN_SIX, action_type, service)
