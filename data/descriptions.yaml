# Model-written descriptions of what each class looks like in a single frame. They cover the classes of
# UCF-Crime and XD-Violence. A class is found by its name or an alias, ignoring case, spaces, `_` and `-`.
normal:
  descriptions:
    - security camera footage of people walking calmly
    - security camera footage of people standing and talking
    - security camera footage of people sitting quietly
    - security camera footage of customers shopping and paying at a counter
    - security camera footage of people at work
    - security camera footage of people waiting in a hallway or lobby
    - security camera footage of an empty room
    - security camera footage of a quiet street with pedestrians
    - security camera footage of traffic moving normally on a road
    - security camera footage of parked cars in a car park
    - security camera footage of a quiet building entrance at night
    - security camera footage of an ordinary day where nothing happens
abuse:
  descriptions:
    - security camera footage of a person hitting a helpless person
    - security camera footage of an adult roughly shaking and slapping a child
    - security camera footage of a carer mistreating an elderly person
    - security camera footage of a person kicking and beating an animal
    - security camera footage of a victim cowering while being dragged and struck
arrest:
  descriptions:
    - security camera footage of police officers arresting a suspect
    - security camera footage of police pinning a person to the ground
    - security camera footage of an officer handcuffing a person
    - security camera footage of officers surrounding a person with raised hands
arson:
  descriptions:
    - security camera footage of a person setting something on fire
    - security camera footage of a person pouring petrol from a can and lighting it
    - security camera footage of bright flames spreading over a car at night
    - security camera footage of a doorway on fire as a person runs away
assault:
  aliases: [attack]
  descriptions:
    - security camera footage of a person violently attacking another person
    - security camera footage of an attacker punching a victim to the ground
    - security camera footage of a group kicking a person who lies on the ground
    - security camera footage of a person beating someone with a stick
burglary:
  aliases: [break-in]
  descriptions:
    - security camera footage of a burglar breaking into a building
    - security camera footage of a hooded person forcing a door with a crowbar
    - security camera footage of an intruder climbing through a window
    - security camera footage of masked intruders ransacking a dark room with a torch
explosion:
  aliases: [explosions, blast]
  descriptions:
    - security camera footage of an explosion with a fireball and thick smoke
    - security camera footage of a sudden bright blast with flying debris
    - security camera footage of a cloud of dust and smoke after a bomb goes off
    - security camera footage of a building or vehicle blowing up in flames
fall:
  aliases: [falls, falling]
  descriptions:
    - security camera footage of a person falling to the floor
    - security camera footage of a person slipping and losing their balance
    - security camera footage of a collapsed person lying motionless on the ground
fighting:
  aliases: [fight, fights, violence, brawl]
  descriptions:
    - security camera footage of people fighting
    - security camera footage of two people punching each other
    - security camera footage of people kicking and hitting each other
    - security camera footage of people grappling and wrestling on the ground
    - security camera footage of a violent brawl between several people
    - security camera footage of a person shoving and grabbing another person
    - security camera footage of a person lunging and swinging a fist at someone
    - security camera footage of a scuffle with people knocked down
fire:
  aliases: [flames]
  descriptions:
    - security camera footage of a fire with bright orange flames
    - security camera footage of a burning building with thick smoke
    - security camera footage of flames and smoke filling a room
road accident:
  aliases: [road accidents, car accident, car accidents, traffic accident, car crash, accident, crash]
  descriptions:
    - security camera footage of two cars crashing into each other
    - security camera footage of a vehicle hitting a pedestrian or a motorcycle
    - security camera footage of a car overturning with debris on the road
    - security camera footage of wrecked vehicles after a collision
riot:
  aliases: [riots]
  descriptions:
    - security camera footage of a rioting crowd throwing objects
    - security camera footage of protesters clashing with riot police holding shields
    - security camera footage of a mob running through tear gas and burning barricades
robbery:
  descriptions:
    - security camera footage of an armed robbery
    - security camera footage of a masked robber pointing a gun at a cashier
    - security camera footage of a mugger threatening a person and snatching their bag
    - security camera footage of robbers jumping over a counter and grabbing cash
shooting:
  descriptions:
    - security camera footage of a person firing a gun
    - security camera footage of a gunman aiming a pistol with a muzzle flash
    - security camera footage of people ducking and fleeing from gunfire
    - security camera footage of a person being shot and collapsing
shoplifting:
  descriptions:
    - security camera footage of a shoplifter hiding goods under their clothes
    - security camera footage of a customer secretly slipping an item into a bag
    - security camera footage of a person glancing around and pocketing merchandise
stealing:
  aliases: [theft]
  descriptions:
    - security camera footage of a thief taking something and hurrying away
    - security camera footage of a thief breaking into a parked car
    - security camera footage of a person stealing a motorcycle or a bicycle
vandalism:
  descriptions:
    - security camera footage of a person smashing a window
    - security camera footage of a vandal kicking and damaging a parked car
    - security camera footage of a person spraying graffiti on a wall
    - security camera footage of a person throwing and breaking things
# Model-written, for ShanghaiTech's one class. A plain `anomaly` class must not get these campus scenes.
campus anomaly:
  descriptions:
    - security camera footage of a person riding a bicycle among pedestrians on a walkway
    - security camera footage of a car or a motorbike driving along a footpath
    - security camera footage of a person skateboarding across a campus square
    - security camera footage of people running and chasing each other on a walkway
    - security camera footage of people pushing, fighting or snatching a bag on a campus
    - security camera footage of a person jumping, falling over or throwing a bag in the air
