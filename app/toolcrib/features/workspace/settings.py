"""`tool_config.bash`."""

from pydantic import BaseModel, Field

from toolcrib.features.workspace.sandbox.choice import SandboxName

MB = 1024 * 1024


class BashSettings(BaseModel):
    sandbox: SandboxName = "auto"
    unix_sockets: bool = False
    max_jobs: int = Field(8, ge=1)
    max_processes: int = Field(1024, ge=1, le=10**7)
    max_memory_mb: int = Field(8192, ge=16, le=10**9)
    max_file_mb: int = Field(4096, ge=1, le=10**9)
    max_stored_mb: int | None = Field(None, ge=1, le=10**9)
