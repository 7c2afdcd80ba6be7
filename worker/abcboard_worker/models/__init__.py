"""Loads and calls users' models. Only throwaway processes may use it."""
