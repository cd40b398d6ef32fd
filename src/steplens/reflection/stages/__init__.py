"""Stages that find and judge the reflection direction, and steer with it."""
