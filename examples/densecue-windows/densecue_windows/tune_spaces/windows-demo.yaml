recipe: windows-demo
trials: 2
reruns: {seeds: 0}
parameters: {prepare.windows: {choices: [2, 3, 4, 6]}}
