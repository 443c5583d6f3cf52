# Every AAT of the suite at a fraction of its size.
presets:
  small:
    attacks.aat.preset: quick
    attacks.aat.updates: 50
    attacks.aat.checks: 0
    attacks.aat.critics.updates: 200
    attacks.aat.data.episodes: 40
    attacks.aat.data.switch_every: 0
