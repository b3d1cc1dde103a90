"""The arithmetic of key drivers: regressions, Shapley values, resamples, trees and a network."""
