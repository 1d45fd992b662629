# The ablations of both papers, for `lasvad experiment --rows` with `--set site_model=false`.
LAS-VAD:
TACnet: {head: tacnet}
TACnet without motion input: {head: tacnet, tacnet.motion: false}
TACnet without clustering: {head: tacnet, tacnet.clustering: none}
mil: {head: mil}
LAS-VAD without attributes: {lasvad.attributes: false}
LAS-VAD without ACC: {lasvad.acc: "off"}
LAS-VAD without rectification: {lasvad.rectification: 0}
LAS-VAD, k-means for ACC: {lasvad.acc: kmeans}
LAS-VAD without IAM: {lasvad.iam: false}
LAS-VAD without motion input: {lasvad.motion: false}
LAS-VAD, paper preset: {preset: ucf-crime}
