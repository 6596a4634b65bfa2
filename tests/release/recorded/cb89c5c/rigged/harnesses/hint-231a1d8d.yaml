version: 1
name: hint-231a1d8d
description: Where failures go wrong, says to call "climb".
env: stairs
layers:
  - contract:
      rules:
        - when: {until_step: 0}
          times: 1
          append: 'Hint: call climb.'
