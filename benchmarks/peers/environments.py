"""The peer libraries and their virtual environments."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

_OPENAI = "openai==3.77.0"
_AIOHTTP = "aiohttp==3.14.5"


@dataclass(frozen=True)
class Peer:
    name: str
    requirements: tuple[str, ...]
    call_fraction: float = 1.0
    """Scales the CPU test's call count, so that all clients take a similar time."""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables that disable the peer's remote look-ups and raise its own limits."""

    @property
    def driver_module(self) -> str:
        return f"benchmarks.peers.drivers.with_{self.name.replace('-', '_')}"


# No pinned version sends telemetry unless a variable enables it, and peers inherit no variables.
PEERS = (
    Peer("aiohttp", (_AIOHTTP,)),
    Peer("lm-deluge", ("lm-deluge==0.0.168", _AIOHTTP)),
    Peer("openai", (_OPENAI, _AIOHTTP), call_fraction=0.4),
    Peer(
        "litellm",
        ("litellm==1.115.1", _OPENAI, _AIOHTTP),
        call_fraction=0.1,
        environment={
            "LITELLM_MODE": "PRODUCTION",  # reads no .env file
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
            "LITELLM_LOCAL_BLOG_POSTS": "True",
            "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
            "AIOHTTP_CONNECTOR_LIMIT": "100000",
            "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "100000",
        },
    ),
    Peer(
        "inspect_ai",
        ("inspect_ai==0.3.299", _OPENAI),
        call_fraction=0.025,
        environment={"PYTHON_DOTENV_DISABLED": "1"},
    ),
)


def install_peer(peer: Peer, parent_directory: Path) -> Path:
    """Install `peer` unless its pinned versions are present, and return its interpreter."""
    directory = parent_directory.resolve() / peer.name
    python, requirements_path = directory / "bin" / "python", directory / "requirements.txt"
    requirements = "\n".join(peer.requirements)
    if requirements_path.exists() and requirements_path.read_text() == requirements:
        return python
    print("Installing", *peer.requirements, file=sys.stderr)
    if uv := shutil.which("uv"):
        create_command = [
            uv,
            "venv",
            "--quiet",
            "--allow-existing",
            "--python",
            sys.executable,
            directory,
        ]
        install_command = [uv, "pip", "install", "--quiet", "--python", python]
    else:
        create_command = [sys.executable, "-m", "venv", directory]
        install_command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run(create_command, check=True)
    subprocess.run([*install_command, *peer.requirements], check=True)
    requirements_path.write_text(requirements)
    return python
