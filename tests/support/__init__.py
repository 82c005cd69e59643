"""What the tests are built from: stand-in wheels, loopback servers and host trees."""
