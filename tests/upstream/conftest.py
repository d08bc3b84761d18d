from support.upstream import upstream  # noqa: F401 - a fixture
