"""Estimators and the algebra behind them."""
