"""Simulates a PEtab problem. Only this package imports petab, libsbml and libroadrunner."""
