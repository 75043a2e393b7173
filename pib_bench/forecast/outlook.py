"""Released names for the types of `pib_bench.forecast.task_forecast`."""

from pib_bench.forecast.task_forecast import RateForecast, TaskForecast

__all__ = ["Outlook", "RateForecast"]
Outlook = TaskForecast
