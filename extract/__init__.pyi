from .diagnosis import Diagnosis as Diagnosis
from .diagnosis import doctor as doctor
from .job import Extraction as Extraction
from .job import extract as extract
from .recipe import Recipe as Recipe
from .recipe import load_recipe as load_recipe
from .video.frame_batch import FrameBatch as FrameBatch
from .video.reader import VideoReader as VideoReader
