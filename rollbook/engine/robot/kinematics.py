"""The service that an embodiment brings."""

from typing import TYPE_CHECKING

from rollbook.schemas.config import Config
from rollbook.schemas.embodiment import Embodiment, load_embodiment
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.service import KINEMATICS, ServiceConfig

if TYPE_CHECKING:
    from rollbook.engine.portable.kinematics import Kinematics

_MUJOCO = "rollbook.engine.portable.kinematics:Kinematics"


def embodiment_of(config: Config, agent: str) -> Embodiment:
    """One that can be driven. Raises ConfigurationError."""
    if (named := config.agents[agent].embodiment) is None:
        raise ConfigurationError(f"{config.file}: agents.{agent}: has no `embodiment`, so it drives no robot")
    embodiment = load_embodiment(named, config.agent_folder)
    if not embodiment.calibrated:
        raise ConfigurationError(
            f"{embodiment.file}: {embodiment.name} is not calibrated. Measure its cameras and its arms' bases on the"
            " rig, and then set `calibrated: true`"
        )
    if embodiment.kinematics is None:
        raise ConfigurationError(
            f"{embodiment.file}: {embodiment.name} has no kinematics. Give it a `model`, which is a URDF or MJCF file"
        )
    return embodiment


def in_process(embodiment: Embodiment) -> "Kinematics | None":
    """None for the user's own class. A wrong joint or a broken model raises ConfigurationError."""
    if embodiment.kinematics != "mujoco":
        return None
    from rollbook.engine.portable.kinematics import Kinematics

    try:
        return Kinematics(**embodiment.kinematics_options())
    except ValueError as error:
        raise ConfigurationError(f"{embodiment.file}: {error}") from None


def kinematics_service(config: Config, agent: str) -> ServiceConfig:
    """`services.kinematics` may say how it runs."""
    embodiment = embodiment_of(config, agent)
    code = _MUJOCO if embodiment.kinematics == "mujoco" else embodiment.kinematics
    own = {"code": code, "options": embodiment.kinematics_options(), "role": "kinematics"}
    return config.services.get(KINEMATICS, ServiceConfig()).model_copy(update=own)
