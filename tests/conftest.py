import compileall

from hypothesis import HealthCheck, settings

from tests.support import TOP

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile the package again.
compileall.compile_dir(TOP / "tfdata_doctor", quiet=2)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
