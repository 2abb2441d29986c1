//! Stand-ins and fixtures for Towline's tests.
