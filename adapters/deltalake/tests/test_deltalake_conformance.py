from support.lakes import Delta, lake_suite

TestLocal = lake_suite(Delta)
TestMoto = lake_suite(Delta, "moto")
TestSeaweedFS = lake_suite(Delta, "seaweedfs")
