from tests.npu.fixtures import acl, cann, cann_home  # noqa: F401
