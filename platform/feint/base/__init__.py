"""What every other package builds on: errors, settings, registries, seeds, trees and devices."""
